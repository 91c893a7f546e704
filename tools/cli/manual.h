#pragma once

#include "tools/cli/command_line.h"

namespace fargpu::cli {

// The files in tools/cli/man, which are what `fargpu manual 1` and `fargpu manual 5` print.
std::string commandsPage(const CLI::App& app);
std::string settingsPage(const CLI::App& app);

// What the last of `words`, which follow "fargpu", may become. fargpu.bash asks for them with `fargpu complete WORDS`.
std::vector<std::string> completionsOf(const CLI::App& app, const std::vector<std::string>& words);

}  // namespace fargpu::cli
