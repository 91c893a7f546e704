#pragma once

#include <CLI/CLI.hpp>

#include "tools/cli/commands.h"

namespace fargpu::cli {

// The one description of the commands. --help, the settings files, the manual pages and completion all come from `app`.
// A command's footer holds its examples.
struct CommandLine {
  static constexpr const char *kForHost = "On the GPU host", *kForClient = "On the client", *kForEither = "On either";

  CommandLine();
  CommandLine(const CommandLine&) = delete;

  CLI::App app{"A GPU over the network.", "fargpu"};
  std::map<const CLI::App*, std::function<Status()>> actions;

  ServeOptions serving;
  InviteOptions inviting;
  std::string revoked;
  CacheOptions caching;
  PairOptions pairing;
  RunOptions running;
  AttachOptions attaching;
  CdiOptions describing;
  TopOptions watching;
  DoctorOptions examining;
  HostChoice host;
  bool asJson = false;
};

inline std::vector<const CLI::App*> commandsOf(const CLI::App& app) { return app.get_subcommands(nullptr); }
inline bool takesValue(const CLI::Option& option) { return option.get_items_expected_min() > 0; }

// The options that a settings file may give.
inline std::vector<const CLI::Option*> settingsOf(const CLI::App& command) {
  return command.get_options([](const CLI::Option* each) { return each->get_configurable() && each->nonpositional(); });
}

inline const char* settingsFileOf(const CLI::App& command) {
  return command.get_group() == CommandLine::kForHost ? "host.toml" : "client.toml";
}

}  // namespace fargpu::cli
