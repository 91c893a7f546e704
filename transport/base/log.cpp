#include "transport/base/log.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace fargpu {
namespace {
constinit std::atomic<int> logFd = STDERR_FILENO;
}

void logTo(int fd) { logFd = fd; }

void logLine(std::string_view text) {
  const std::string line = "fargpu: " + printable(text) + "\n";
  [[maybe_unused]] const ssize_t written = ::write(logFd, line.data(), line.size());
}

void logException(const char* context) noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& problem) {
      log("{}: {}", context, problem.what());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nothing left to report it with.
  }
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::replace_if(result.begin(), result.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  for (std::size_t at = 0; (at = result.find('\xc2', at)) != std::string::npos; ++at) {  // C1 controls, in UTF-8.
    if ((static_cast<unsigned char>(result[at + 1]) & 0xe0) == 0x80) result.replace(at, 2, "?");
  }
  return result;
}

}  // namespace fargpu
