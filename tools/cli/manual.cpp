#include "tools/cli/manual.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/cli/home.h"

namespace fargpu::cli {
namespace {

constexpr const char* kEndOfCommandsPage = R"(.SH ENVIRONMENT
.TP
.B FARGPU_HOME
The folder of keys, invites, pairings and settings.
By default, fargpu in XDG_CONFIG_HOME, or else in ~/.config.
.TP
.B FARGPU_HOST
The paired host to use, as with \-\-host.
.TP
.B FARGPU_NODE
The node, in place of /dev/fargpu0.
.SH EXIT STATUS
\fBrun\fR ends as its program does.
Other commands say why they fail on standard error, and exit with 1,
or with 100 or more if the command line cannot be parsed.
.SH SEE ALSO
.BR fargpu (5)
)";

constexpr const char* kStartOfSettingsPage = R"(.SH NAME
fargpu \- the settings files host.toml and client.toml
.SH DESCRIPTION
Both are TOML files in the folder of FARGPU_HOME, and neither need exist.
Each has a table for each command, whose keys are that command's options.
The command line and the environment come before them.
An unknown table or key is an error.
At the top of client.toml, \fBhost\fR chooses the paired host for every command.
.SH EXAMPLE
.EX
[serve]
lease = "1h"
allow\-cleartext = true
[invite]
gpus = [0, 2]
.EE
)";

std::string roff(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '-' ? "\\-" : c == '\'' ? "\\(aq" : c == '\\' ? "\\e" : std::string(1, c);
  return escaped;
}

std::string pageHeading(int section) {
  return fmt::format(
      ".\\\" Printed by `fargpu manual {0}`. Change tools/cli/command_line.cpp, not this.\n.TH FARGPU {0}\n", section);
}

std::string examplesOf(const CLI::App& command) {
  const std::string footer = command.get_footer();
  return ".PP\n.EX\n" + roff(footer.substr(footer.find('\n') + 1)) + "\n.EE\n";
}

std::vector<std::string> flagsOf(const CLI::Option& option) {
  std::vector<std::string> flags;
  for (const std::string& name : option.get_lnames()) flags.push_back("--" + name);
  return flags;
}

// Words in capitals stand for something, and the shell offers files in their place.
std::vector<std::string> valuesToOffer(const CLI::App& command, const CLI::Option& option) {
  const Result<Home> home = Home::locate();
  const std::string name = option.get_name();
  if (home && (name == "--host" || name == "HOST")) return home->hostNames();
  if (home && name == "NAME" && command.get_name() != "invite") return home->grantNames();
  std::vector<std::string> choices;
  std::istringstream kinds(option.get_type_name());
  for (std::string kind; std::getline(kinds, kind, '|');) {
    if (kind == lowercase(kind)) choices.push_back(kind);
  }
  return choices;
}

std::vector<std::string> wordsToOffer(const CLI::App& command, const std::vector<std::string>& words) {
  if (std::find(words.begin(), words.end() - 1, "--") != words.end() - 1) return {};
  const std::string& previous = words[words.size() - 2];
  const CLI::Option* before = previous.starts_with("--") ? command.get_option_no_throw(previous) : nullptr;
  if (before != nullptr && takesValue(*before)) return valuesToOffer(command, *before);
  std::vector<std::string> offered;
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional() != words.back().starts_with('-')) continue;
    for (const std::string& word : option->nonpositional() ? flagsOf(*option) : valuesToOffer(command, *option))
      offered.push_back(word);
  }
  return offered;
}

}  // namespace

std::string commandsPage(const CLI::App& app) {
  std::string page =
      pageHeading(1) +
      ".SH NAME\nfargpu \\- a GPU over the network\n.SH SYNOPSIS\n.B fargpu\n.I COMMAND\n.RI [ OPTIONS ]\n" +
      examplesOf(app);
  std::string group;
  for (const CLI::App* command : commandsOf(app)) {
    if (std::exchange(group, command->get_group()) != command->get_group()) page += fmt::format(".SH {}\n", group);
    page += fmt::format(".SS fargpu {}\n{}.\n", command->get_name(), roff(command->get_description()));
    for (const CLI::Option* option : command->get_options()) {
      if (option == command->get_help_ptr()) continue;
      const std::string names =
          option->nonpositional() ? fmt::format("{}", fmt::join(flagsOf(*option), ", ")) : option->get_name();
      const std::string kind =
          option->nonpositional() && takesValue(*option) ? " \\fI" + option->get_type_name() + "\\fR" : "";
      page += fmt::format(".TP\n\\fB{}\\fR{}\n{}.\n", roff(names), kind, roff(option->get_description()));
    }
    page += examplesOf(*command);
  }
  return page + kEndOfCommandsPage;
}

std::string settingsPage(const CLI::App& app) {
  std::string page = pageHeading(5) + kStartOfSettingsPage, file;
  for (const CLI::App* command : commandsOf(app)) {
    if (settingsOf(*command).empty()) continue;
    if (std::exchange(file, settingsFileOf(*command)) != settingsFileOf(*command))
      page += fmt::format(".SH {}\n", file);
    page += fmt::format(".SS [{}]\n", command->get_name());
    for (const CLI::Option* option : settingsOf(*command)) {
      page += fmt::format(".TP\n\\fB{}\\fR = \\fI{}\\fR\n{}.\n", roff(option->get_lnames().front()),
                          takesValue(*option) ? '"' + option->get_type_name() + '"' : "true|false",
                          roff(option->get_description()));
    }
  }
  return page + ".SH SEE ALSO\n.BR fargpu (1)\n";
}

std::vector<std::string> completionsOf(const CLI::App& app, const std::vector<std::string>& words) {
  std::vector<std::string> offered;
  for (const CLI::App* command : commandsOf(app)) {
    if (words.size() == 1) offered.push_back(command->get_name());
    if (words.size() > 1 && words[0] == command->get_name()) offered = wordsToOffer(*command, words);
  }
  std::erase_if(offered, [&](const std::string& word) { return !word.starts_with(words.back()); });
  return offered;
}

}  // namespace fargpu::cli
