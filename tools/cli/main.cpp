#include <fcntl.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "backend/worker/setup.h"
#include "tools/cli/commands.h"
#include "transport/base/log.h"
#include "transport/wire/door.h"
#include "vdev/holder.h"

namespace fargpu::cli {
namespace {

// A daemon holds several descriptors for each program, and must outlive the reader of its log.
void prepareToServe() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  std::signal(SIGPIPE, SIG_IGN);
}

// An empty value, as from an unset shell variable, must be refused by name and not taken for "no limit".
CLI::Option* addOptional(CLI::App& command, const char* name, std::optional<std::string>& value, const char* help) {
  return command.add_option_function<std::string>(name, [&value](const std::string& given) { value = given; }, help);
}

int dispatch(int count, char** words) {
  // Were a standard descriptor closed, one of our sockets would get its number, and be written to or replaced.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  }

  // `serve` and `attach` start these, and they need no parser.
  if (count == 3 && std::string_view(words[1]) == "hold") return vdev::runHolder(words[2]);
  if (count == 3 && std::string_view(words[1]) == "worker") worker::runWorker(words[2]);
  if (count == 3 && std::string_view(words[1]) == "probe") return worker::runProbe(words[2]);

  CLI::App app("A GPU over the network.", "fargpu");
  app.set_version_flag("--version", "fargpu " FARGPU_VERSION);
  app.require_subcommand(1);

  ServeOptions serving;
  CLI::App* serveCommand = app.add_subcommand("serve", "Share this machine's GPUs");
  serveCommand->add_option("--listen", serving.listen, "Where to listen")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serveCommand->add_option("--driver", serving.driver, "NVIDIA's driver, the software device, or a library")
      ->type_name("nvidia|soft|PATH")
      ->capture_default_str();
  serveCommand->add_flag("--allow-cleartext", serving.allowCleartext, "Let clients turn encryption off");
  addOptional(*serveCommand, "--lease", serving.lease, "How long to keep an absent client's state (default: 5m)")
      ->type_name("TIME");
  CLI::Option* cacheMemory = addOptional(*serveCommand, "--cache-memory", serving.cacheMemory,
                                         "Memory for remembering uploads (default: a quarter of this machine's)");
  CLI::Option* cacheDisk = addOptional(*serveCommand, "--cache-disk", serving.cacheDisk,
                                       "Remember uploads on disk instead, up to this for each invite");
  cacheDisk->type_name("SIZE")->excludes(cacheMemory->type_name("SIZE"));
  serveCommand->add_flag("--no-cache", serving.noCache, "Remember neither uploads nor modules")
      ->excludes(cacheMemory, cacheDisk);

  InviteOptions inviting;
  CLI::App* inviteCommand = app.add_subcommand("invite", "Print a line that lets a client use this machine's GPUs");
  inviteCommand->add_option("NAME", inviting.name, "Whom it is for")->required();
  addOptional(*inviteCommand, "--address", inviting.address, "How the client reaches this machine")
      ->type_name("HOST:PORT");
  addOptional(*inviteCommand, "--gpus", inviting.gpus, "Which GPUs, such as 0,2 (default: all)")->type_name("LIST");
  addOptional(*inviteCommand, "--memory", inviting.memory, "GPU memory for all its programs together, such as 6G")
      ->type_name("SIZE");
  addOptional(*inviteCommand, "--expires", inviting.expires, "When access ends, such as 7d")->type_name("TIME");
  addOptional(*inviteCommand, "--sessions", inviting.sessions, "How many programs at once")->type_name("N");
  addOptional(*inviteCommand, "--pinned", inviting.pinned, "Pinned memory on this machine for all its programs")
      ->type_name("SIZE");

  std::string revoked;
  CLI::App* revokeCommand = app.add_subcommand("revoke", "Withdraw an invite, and end its sessions");
  revokeCommand->add_option("NAME", revoked, "The invite's name")->required();

  PairOptions pairing;
  CLI::App* pairCommand = app.add_subcommand("pair", "Use the host that made an invite");
  pairCommand->add_option("INVITE", pairing.invite, "The invite, or - to read it from standard input")->required();
  pairCommand->add_option("--transport", pairing.transport, "auto takes RDMA where both ends have it")
      ->type_name("auto|tcp|rdma");
  pairCommand->add_flag("--cleartext", pairing.cleartext, "Authenticate, but do not encrypt");

  RunOptions running;
  CLI::App* runCommand = app.add_subcommand("run", "Run a program on the paired host's GPUs");
  addOptional(*runCommand, "--stats", running.stats, "Write counts of calls, round trips and bytes, as JSON")
      ->type_name("FILE");
  addOptional(*runCommand, "--trace", running.trace, "Write a line for each call; - is standard error")
      ->type_name("FILE");
  runCommand->add_flag_function(
      "--nvidia-node,!--no-nvidia-node", [&](std::int64_t count) { running.nvidiaNode = count > 0; },
      "Let Python see a /dev/nvidiactl, as JAX needs; the default if the program is Python");
  runCommand->footer("Then: [--] PROGRAM [ARGS...]");

  AttachOptions attaching{.node = wire::nodePath()};
  CLI::App* attachCommand = app.add_subcommand("attach", "Present the paired host's GPUs as a device node");
  attachCommand->add_option("--node", attaching.node, "Where")->type_name("PATH")->capture_default_str();
  attachCommand->add_option("--mode", attaching.mode, "Who may use it")->type_name("OCTAL")->capture_default_str();
  addOptional(*attachCommand, "--memory", attaching.memory, "GPU memory for all its programs together, such as 2G")
      ->type_name("SIZE");
  addOptional(*attachCommand, "--gpus", attaching.gpus, "Which of the invite's GPUs (default: all)")->type_name("LIST");

  CdiOptions describing;
  CLI::App* cdiCommand = app.add_subcommand("cdi", "Let containers have a node: --device fargpu.dev/gpu=all");
  cdiCommand->add_option("--node", describing.nodes, "Which nodes (default: each /dev/fargpuN)")->type_name("PATH");
  CLI::Option* output = cdiCommand->add_option("--output", describing.output, "The spec's file; - is standard output");
  output->type_name("FILE")->capture_default_str();
  cdiCommand->add_flag("--docker", describing.docker, "Only print the flags that replace Docker's --gpus all")
      ->excludes(output);

  CLI::App* smiCommand = app.add_subcommand("smi", "Show the GPUs, their memory, and this client's processes");

  bool asJson = false;
  app.add_subcommand("status", "Show the paired host, the node, and what this machine serves")
      ->add_flag("--json", asJson, "As JSON");

  // What follows `run`'s own options is the program's, word for word, so the parser never sees it.
  int own = count;
  if (count > 1 && std::string_view(words[1]) == "run") {
    for (own = 2; own < count && words[own][0] == '-' && std::string_view(words[own]) != "--"; ++own) {
      const CLI::Option* option = runCommand->get_option_no_throw(words[own]);
      if (option != nullptr && option->get_items_expected_min() > 0 && own + 1 < count) ++own;
    }
    running.command.assign(words + own + (own < count && std::string_view(words[own]) == "--" ? 1 : 0), words + count);
  }
  CLI11_PARSE(app, own, words);

  if (*serveCommand || *attachCommand) prepareToServe();
  const Status done = *serveCommand    ? serve(serving)
                      : *inviteCommand ? invite(inviting)
                      : *revokeCommand ? revoke(revoked)
                      : *pairCommand   ? pair(pairing)
                      : *runCommand    ? run(running)
                      : *attachCommand ? attach(attaching)
                      : *cdiCommand    ? cdi(describing)
                      : *smiCommand    ? smi()
                                       : status(asJson);
  if (!done) logLine(done.error().message);
  return done ? 0 : 1;
}

}  // namespace
}  // namespace fargpu::cli

// Ends without running destructors, since the threads of `attach` are still at work.
int main(int count, char** words) {
  int status = 1;
  try {
    status = fargpu::cli::dispatch(count, words);
  } catch (const std::exception& problem) {
    fargpu::logLine(problem.what());
  }
  ::_exit(std::fflush(nullptr) == 0 ? status : 1);
}
