#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "transport/base/result.h"

namespace fargpu {

struct Child {
  static constexpr int kInherited = -2, kNullDevice = -3;

  std::string program;  // Looked for on PATH, unless it has a slash.
  std::vector<std::string> words;
  std::vector<int> fds;                               // What it gets as 0, 1, 2 and so on. It gets no others.
  std::optional<std::vector<std::string>> variables;  // By default, ours.
  bool unblocksSignals = false;
};

// An error says "cannot `action`", and why.
Result<pid_t> spawn(const Child& child, std::string_view action);

// For execvp. It points into `words`.
std::vector<char*> argumentsOf(const std::vector<std::string>& words);

}  // namespace fargpu
