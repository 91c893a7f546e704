#pragma once

#include "tools/cli/command_line.h"

// host.toml and client.toml. Each has a table for each of its commands, whose keys are that command's options.
namespace fargpu::cli {

struct Setting {
  std::string command;  // Empty for `host` at the top, which is for every command that has --host.
  std::string key;
  std::vector<std::string> values;
  std::string place;  // File and line.
};

// Checks the whole file, since a misspelt table or key could lift a limit. It need not exist.
Result<std::vector<Setting>> readSettings(const CLI::App& app, const std::string& file);

// Gives `command` the options that neither the command line nor a variable did. Returns those settings.
Result<std::vector<Setting>> applySettings(const CLI::App& app, CLI::App& command);

}  // namespace fargpu::cli
