#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "transport/base/fd.h"

namespace fargpu::test {

struct Words : std::vector<std::string> {
  using vector::vector;
};
Words operator+(Words first, const Words& second);

struct Outcome {
  int status = 0;  // The exit status, or the negated signal that ended it.
  std::string out, err;
};
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// A child with its three streams in our hands. Waits throw if it hangs. It is killed when this, or the test, ends.
class Process {
 public:
  explicit Process(const Words& command);
  Process(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void tell(std::string_view text) const;

  // Waits for the next line with `text` in it, on either stream, and returns what follows `text` in that line.
  std::string awaitLine(std::string_view text);

  // Closes its input and waits for it to end.
  Outcome finish();
  Outcome stop(int signal);

 private:
  struct Output {
    Fd pipe;
    std::string text;
  };

  void readUntil(const std::function<bool()>& done, std::string_view what);
  Outcome outcome() const { return {status_.value_or(0), outputs_[0].text, outputs_[1].text}; }

  pid_t pid_ = 0;
  Fd exited_, input_;
  std::array<Output, 2> outputs_;
  std::vector<std::pair<const Output*, std::size_t>> awaited_;  // Where each line that has been returned ends.
  std::optional<int> status_;
};

Outcome run(const Words& command);

// Returns its output, and throws unless it succeeds.
std::string mustRun(const Words& command);

// False if the process hangs.
bool awaitExit(pid_t pid);

// Our children, which include the orphans that we adopt.
std::vector<pid_t> children();

}  // namespace fargpu::test
