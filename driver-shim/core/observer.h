#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"

namespace fargpu::shim {

// Counts calls for FARGPU_STATS, and writes them out for FARGPU_TRACE. Any thread may use it, with no lock.
class Observer {
 public:
  struct Record {
    std::uint16_t function;
    std::span<const std::uint64_t> arguments;
    int result;
    unsigned roundTrips;
    Clock::duration took;
  };

  Observer();

  bool active() const { return !counts_.empty(); }
  void record(const Record& call);

  // A call that never returns leaves no record, so a long wait gets a line of its own.
  void stillWaiting(std::uint16_t function) const;

  // Adds this process's counts to those in the file.
  void writeStats(std::uint64_t bytesSent, std::uint64_t bytesReceived) const noexcept;

 private:
  struct Count {
    std::atomic<std::uint64_t> calls, roundTrips;
  };
  void trace(std::string_view text) const;

  std::string statsPath_;
  Fd trace_;
  std::vector<Count> counts_;
};

}  // namespace fargpu::shim
