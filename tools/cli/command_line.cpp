#include "tools/cli/command_line.h"

#include "transport/wire/door.h"

namespace fargpu::cli {
namespace {

// An empty value, as from an unset shell variable, must be refused by name and not taken for "no limit".
CLI::Option* addValue(CLI::App& command, const char* name, const char* kind, std::optional<std::string>& value,
                      const char* help) {
  return command.add_option_function<std::string>(
                    name, [&value](const std::string& given) { value = given; }, help)
      ->type_name(kind);
}

CLI::Option* addValue(CLI::App& command, const char* name, const char* kind, std::string& value, const char* help) {
  return command.add_option(name, value, value.empty() ? help : help + (" (default: " + value + ")"))->type_name(kind);
}

void addHost(CLI::App& command, HostChoice& host) {
  addValue(command, "--host", "NAME", host, "Which paired host")->envname("FARGPU_HOST");
}

CLI::App& addCommand(CommandLine& line, const char* group, const char* name, const char* help,
                     const std::string& examples, std::function<Status()> action) {
  CLI::App& command = *line.app.add_subcommand(name, help)->group(group)->footer("Examples:\n" + examples);
  line.actions[&command] = std::move(action);
  return command;
}

void describeHostCommands(CommandLine& line) {
  ServeOptions& serving = line.serving;
  CLI::App& serveCommand = addCommand(
      line, CommandLine::kForHost, "serve", "Share this machine's GPUs",
      "  fargpu serve\n  fargpu serve --listen '[::]:7447' --lease 1h --cache-disk 200G\n  fargpu serve --driver soft",
      [&] { return serve(serving); });
  addValue(serveCommand, "--listen", "HOST:PORT", serving.listen, "Where to listen");
  addValue(serveCommand, "--driver", "nvidia|soft|PATH", serving.driver,
           "NVIDIA's driver, the software device, or a library");
  serveCommand.add_flag("--allow-cleartext", serving.allowCleartext, "Let clients turn encryption off");
  addValue(serveCommand, "--lease", "TIME", serving.lease, "How long to keep an absent client's state (default: 5m)");
  CLI::Option* memory = addValue(serveCommand, "--cache-memory", "SIZE", serving.cacheMemory,
                                 "Memory for remembering uploads (default: a quarter of this machine's)");
  CLI::Option* disk = addValue(serveCommand, "--cache-disk", "SIZE", serving.cacheDisk,
                               "Remember uploads on disk instead, up to this for each invite");
  serveCommand.add_flag("--no-cache", serving.noCache, "Remember neither uploads nor modules")
      ->excludes(memory, disk->excludes(memory));
  addValue(serveCommand, "--metrics", "HOST:PORT|off", serving.metrics,
           "Where to answer /metrics and /health (default: 127.0.0.1:9447, or a free port)");

  InviteOptions& inviting = line.inviting;
  CLI::App& inviteCommand = addCommand(
      line, CommandLine::kForHost, "invite", "Print a line that lets a client use this machine's GPUs",
      "  fargpu invite laptop\n  fargpu invite guest --address gpu-box:7447 --gpus 0 --memory 6G --expires 7d",
      [&] { return invite(inviting); });
  addValue(inviteCommand, "NAME", "", inviting.name, "Whom it is for")->required();
  addValue(inviteCommand, "--address", "HOST:PORT", inviting.address, "How the client reaches this machine");
  addValue(inviteCommand, "--gpus", "LIST", inviting.gpus, "Which GPUs, such as 0,2 (default: all)");
  addValue(inviteCommand, "--memory", "SIZE", inviting.memory, "GPU memory for all its programs together, such as 6G");
  addValue(inviteCommand, "--expires", "TIME", inviting.expires, "When access ends, such as 7d");
  addValue(inviteCommand, "--sessions", "N", inviting.sessions, "How many programs at once");
  addValue(inviteCommand, "--pinned", "SIZE", inviting.pinned, "Pinned memory on this machine for all its programs");

  CLI::App& revokeCommand =
      addCommand(line, CommandLine::kForHost, "revoke", "Withdraw an invite, and end its sessions",
                 "  fargpu revoke guest", [&] { return revoke(line.revoked); });
  addValue(revokeCommand, "NAME", "", line.revoked, "The invite's name")->required();

  CLI::App& cacheCommand = addCommand(
      line, CommandLine::kForHost, "cache", "List or clear the modules and uploads that this machine remembers",
      "  fargpu cache\n  fargpu cache --clear laptop", [&] { return cache(line.caching); });
  addValue(cacheCommand, "NAME", "", line.caching.name, "Only this invite's");
  cacheCommand.add_flag("--clear", line.caching.clear, "Forget them")->configurable(false);
}

void describeClientCommands(CommandLine& line) {
  PairOptions& pairing = line.pairing;
  CLI::App& pairCommand =
      addCommand(line, CommandLine::kForClient, "pair", "Use the host that made an invite",
                 "  fargpu pair -\n  ssh gpu-box fargpu invite laptop | fargpu pair --name gpu-box -",
                 [&] { return pair(pairing); });
  pairCommand.add_option("INVITE", pairing.invite, "The invite, or - to read it from standard input")
      ->type_name("")
      ->required();
  addValue(pairCommand, "--name", "NAME", pairing.name, "What to call this host, to keep it beside others")
      ->configurable(false);
  addValue(pairCommand, "--transport", "auto|tcp|rdma", pairing.transport, "auto takes RDMA where both ends have it");
  pairCommand.add_flag("--cleartext", pairing.cleartext, "Authenticate, but do not encrypt");

  CLI::App& unpairCommand = addCommand(line, CommandLine::kForClient, "unpair", "Forget a paired host",
                                       "  fargpu unpair\n  fargpu unpair gpu-box", [&] { return unpair(line.host); });
  addValue(unpairCommand, "HOST", "", line.host, "Its name, if there are several");

  RunOptions& running = line.running;
  CLI::App& runCommand = addCommand(line, CommandLine::kForClient, "run", "Run a program on the paired host's GPUs",
                                    "  fargpu run -- python train.py\n  fargpu run --host gpu-box --summary -- ./saxpy",
                                    [&] { return run(running); });
  // Only for the help: the parser never sees these words.
  runCommand.add_option("PROGRAM", running.command, "The program, and its arguments word for word")->type_name("");
  addHost(runCommand, running.host);
  runCommand.add_flag("--summary", running.summary, "At the end, say which calls waited and what the network cost");
  addValue(runCommand, "--stats", "FILE", running.stats, "Write counts of calls, round trips and bytes, as JSON");
  addValue(runCommand, "--trace", "FILE", running.trace, "Write a line for each call; - is standard error");
  runCommand.add_flag_function(
      "--nvidia-node,!--no-nvidia-node", [&](std::int64_t count) { running.nvidiaNode = count > 0; },
      "Let Python see a /dev/nvidiactl, as JAX needs; the default if the program is Python");

  AttachOptions& attaching = line.attaching;
  attaching.node = wire::kDefaultNode;
  CLI::App& attachCommand =
      addCommand(line, CommandLine::kForClient, "attach", "Present the paired host's GPUs as a device node",
                 "  sudo fargpu attach --mode 0666\n  sudo fargpu attach --node /dev/fargpu1 --gpus 1 --memory 2G",
                 [&] { return attach(attaching); });
  addHost(attachCommand, attaching.host);
  addValue(attachCommand, "--node", "PATH", attaching.node, "Where")->envname("FARGPU_NODE");
  addValue(attachCommand, "--mode", "OCTAL", attaching.mode, "Who may use it");
  addValue(attachCommand, "--memory", "SIZE", attaching.memory, "GPU memory for all its programs together, such as 2G");
  addValue(attachCommand, "--gpus", "LIST", attaching.gpus, "Which of the invite's GPUs (default: all)");

  CdiOptions& describing = line.describing;
  CLI::App& cdiCommand = addCommand(
      line, CommandLine::kForClient, "cdi", "Let containers have a node",
      "  sudo fargpu cdi && podman run --device fargpu.dev/gpu=all IMAGE\n  docker run $(fargpu cdi --docker) IMAGE",
      [&] { return cdi(describing); });
  cdiCommand.add_option("--node", describing.nodes, "Which nodes (default: each /dev/fargpuN)")->type_name("PATH");
  CLI::Option* output =
      addValue(cdiCommand, "--output", "FILE", describing.output, "The spec's file; - is standard output");
  cdiCommand.add_flag("--docker", describing.docker, "Only print the flags that replace Docker's --gpus all")
      ->excludes(output)
      ->configurable(false);

  addHost(addCommand(line, CommandLine::kForClient, "smi", "Show the GPUs, their memory, and this client's processes",
                     "  fargpu smi", [&] { return smi(line.host); }),
          line.host);
  addHost(addCommand(line, CommandLine::kForClient, "bench",
                     "Time calls and copies on the paired host, beside the floor of its link", "  fargpu bench",
                     [&] { return bench(line.host); }),
          line.host);
}

void describeSharedCommands(CommandLine& line) {
  CLI::App& statusCommand = addCommand(
      line, CommandLine::kForEither, "status", "Show the paired host, the node, and what this machine serves",
      "  fargpu status\n  fargpu status --json", [&] { return status(line.host, line.asJson); });
  addHost(statusCommand, line.host);
  statusCommand.add_flag("--json", line.asJson, "As JSON")->configurable(false);

  CLI::App& topCommand =
      addCommand(line, CommandLine::kForEither, "top", "Watch sessions, their memory and their traffic",
                 "  fargpu top\n  fargpu top --once", [&] { return top(line.watching); });
  addHost(topCommand, line.watching.host);
  topCommand.add_flag("--once", line.watching.once, "Print one table and end")->configurable(false);

  CLI::App& doctorCommand = addCommand(
      line, CommandLine::kForEither, "doctor", "Check each step from a program to its GPU, and say how to mend faults",
      "  fargpu doctor\n  fargpu doctor --python .venv/bin/python", [&] { return doctor(line.examining); });
  addHost(doctorCommand, line.examining.host);
  addValue(doctorCommand, "--python", "PATH", line.examining.python,
           "The Python whose PyTorch to check (default: python3)");
}

}  // namespace

CommandLine::CommandLine() {
  app.set_version_flag("--version", "fargpu " FARGPU_VERSION);
  app.require_subcommand(1);
  describeHostCommands(*this);
  describeClientCommands(*this);
  describeSharedCommands(*this);
  app.footer(
      "Examples:\n  fargpu serve                    # on the GPU host\n"
      "  fargpu invite laptop            # there too; prints a line\n"
      "  fargpu pair -                   # on the client; paste that line\n"
      "  fargpu run -- python train.py");
}

}  // namespace fargpu::cli
