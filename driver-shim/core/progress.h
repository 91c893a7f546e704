#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "transport/base/bytes.h"

namespace fargpu::shim {

// Says how a long transfer is going. A transfer may be many copies, such as a model's weights; copies between many
// other calls, such as a training loop's, are none.
class Progress {
 public:
  // Since the session began.
  struct Counts {
    std::uint64_t sent = 0, received = 0;  // On the bulk lane.
    std::uint64_t requests = 0;

    std::uint64_t moved() const { return sent + received; }
  };

  // Whether standard error is a terminal, and FARGPU_PROGRESS is not 0.
  static bool wanted();

  // A copy of `bytes` is about to start.
  void expect(const Counts& now, std::uint64_t bytes) { expected_ = now.moved() + bytes; }

  // A line to show, if one is due.
  std::optional<std::string> update(const Counts& now, Clock::time_point time);

 private:
  Counts start_, last_;
  Clock::time_point began_, lastMoved_, due_;
  std::uint64_t expected_ = 0;
};

}  // namespace fargpu::shim
