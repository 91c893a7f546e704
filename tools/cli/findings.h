#pragma once

#include <fmt/format.h>

#include <sstream>

#include "transport/base/log.h"
#include "transport/base/result.h"

namespace fargpu::cli {

// What `fargpu doctor` finds. Each is printed at once, since the next check may take seconds.
class Findings {
 public:
  static void ok(std::string_view subject, const std::string& fact) { print("ok", subject, fact); }
  static void warn(std::string_view subject, const std::string& cause, const std::string& remedy) {
    print("note", subject, cause + "\nremedy: " + remedy);
  }
  void fault(std::string_view subject, const std::string& cause, const std::string& remedy) {
    ++faults_;
    print("FAULT", subject, cause + "\nremedy: " + remedy);
  }

  // Most errors end with their own remedy, after a semicolon.
  void fault(std::string_view subject, const Error& error, const std::string& otherwise) {
    const std::string line = error.message.substr(0, error.message.find('\n'));
    const std::size_t split = line.rfind("; ");
    if (split == std::string::npos) return fault(subject, error.message, otherwise);
    fault(subject, line.substr(0, split), line.substr(split + 2));
  }

  unsigned faults() const { return faults_; }

 private:
  static void print(std::string_view verdict, std::string_view subject, const std::string& text) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line); verdict = subject = "") {
      fmt::print("{:<6}{:<11}{}\n", verdict, subject, printable(line));
    }
    std::fflush(stdout);
  }

  unsigned faults_ = 0;
};

}  // namespace fargpu::cli
