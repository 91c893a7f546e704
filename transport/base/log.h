#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace fargpu {

// Writes "fargpu: TEXT" as one line, with one system call.
void logLine(std::string_view text);

// Sends later lines to `fd` instead of standard error.
void logTo(int fd);

template <typename... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  logLine(fmt::format(format, std::forward<Args>(args)...));
}

// Logs the exception being handled, after `context`.
void logException(const char* context) noexcept;

// Replaces control characters, so that a peer's text cannot forge lines or drive a terminal.
std::string printable(std::string_view text);

}  // namespace fargpu
