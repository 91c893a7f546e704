#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "transport/base/result.h"

namespace fargpu::cli {

// Runs a program to its end, and returns its two streams together. If it fails, they are the error.
Result<std::string> outputOf(const std::vector<std::string>& command, std::chrono::seconds limit);

// Runs the named groups of tests/bench/cubench.cpp, which checks every result, through the node in FARGPU_NODE.
Result<std::string> runCubench(const std::string& groups);

}  // namespace fargpu::cli
