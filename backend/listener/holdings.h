#pragma once

#include <map>
#include <mutex>

#include "backend/worker/setup.h"

namespace fargpu::listener {

// How much of each GPU's memory each client node of a cluster has reserved. It never adds up to more than there is.
// Nothing is stored: holders keep repeating what they have, and after a start they get time to do so.
class Holdings {
 public:
  static constexpr std::size_t kMaxHolders = 4096;

  struct Holder {
    std::string invite, name;

    auto operator<=>(const Holder&) const = default;
  };
  struct Terms {
    const worker::Gpus& gpus;
    std::uint64_t limit = 0;  // The invite's; 0 is none.
    bool draining = false;
  };

  Holdings(std::chrono::seconds lease, Clock::time_point now)
      : lease_(lease), settled_(now + 5 * renewalPeriod(lease) / 2) {}

  // On each GPU the holder gets all that it asks for, or keeps what it had.
  std::vector<Stock::Gpu> reserve(const Holder& holder, const Reservation& wanted, const Terms& terms,
                                  Clock::time_point now);

  bool holds(const Holder& holder, const worker::Gpus& gpus, Clock::time_point now);

  std::map<std::string, std::uint64_t> reservedByUuid(Clock::time_point now);

 private:
  struct Holding {
    std::map<std::string, std::uint64_t> bytes;  // By UUID.
    std::uint64_t run = 0, serial = 0;
    Clock::time_point renewed;
  };

  void dropLapsed(Clock::time_point now);
  std::map<std::string, std::uint64_t> sums(const std::string* invite) const;

  const std::chrono::seconds lease_;
  const Clock::time_point settled_;
  std::mutex mutex_;
  std::map<Holder, Holding> holdings_;
};

}  // namespace fargpu::listener
