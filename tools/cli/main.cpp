#include <fcntl.h>

#include "backend/worker/setup.h"
#include "tools/cli/daemon.h"
#include "tools/cli/manual.h"
#include "tools/cli/settings_file.h"
#include "transport/base/log.h"
#include "vdev/holder.h"

namespace fargpu::cli {
namespace {

// What follows `run`'s own options is the program's, word for word, so the parser never sees it. Returns how many words
// are ours.
int takeProgram(CommandLine& line, int count, char** words) {
  if (count < 2 || std::string_view(words[1]) != "run") return count;
  int own = 2;
  for (; own < count && words[own][0] == '-' && std::string_view(words[own]) != "--"; ++own) {
    const CLI::Option* option = line.app.get_subcommand("run")->get_option_no_throw(words[own]);
    if (option != nullptr && takesValue(*option) && own + 1 < count) ++own;
  }
  line.running.command.assign(words + own + (own < count && std::string_view(words[own]) == "--" ? 1 : 0),
                              words + count);
  return own;
}

Status carryOut(CommandLine& line, CLI::App& command) {
  const Result<std::vector<Setting>> settings = applySettings(line.app, command);
  if (command.get_name() == "doctor") {
    if (!settings) line.examining.settingsFaults.push_back(settings.error());
    if (const auto forHost = readSettings(line.app, "host.toml"); !forHost)
      line.examining.settingsFaults.push_back(forHost.error());
    return line.actions.at(&command)();
  }
  FARGPU_TRY(settings);
  if (command.get_name() == "serve" || command.get_name() == "attach") prepareToServe();
  Status done = line.actions.at(&command)();
  // Whoever meets a bad value that they did not type needs to know where it is.
  for (const Setting& each : *settings) {
    if (!done && done.error().message.find("'" + each.values[0] + "'") != std::string::npos)
      return Error{each.place + ": " + done.error().message};
  }
  return done;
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

  CommandLine line;
  if (count == 3 && std::string_view(words[1]) == "manual") {
    fmt::print("{}", std::string_view(words[2]) == "5" ? settingsPage(line.app) : commandsPage(line.app));
    return 0;
  }
  if (count >= 3 && std::string_view(words[1]) == "complete") {
    for (const std::string& word : completionsOf(line.app, {words + 2, words + count})) fmt::print("{}\n", word);
    return 0;
  }
  if (count == 1) {
    fmt::print(stderr, "{}", line.app.help());
    return 1;
  }
  CLI11_PARSE(line.app, takeProgram(line, count, words), words);

  const Status done = carryOut(line, *line.app.get_subcommands().front());
  if (!done) logLine(done.error().message);
  return done ? 0 : 1;
}

}  // namespace
}  // namespace fargpu::cli

int main(int count, char** words) { fargpu::cli::runAndExit(fargpu::cli::dispatch, count, words); }
