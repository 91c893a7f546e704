#include "transport/ring/backoff.h"

#include "transport/ring/processor.h"

namespace fargpu {

bool Backoff::poll() {
  constexpr auto kPollFor = std::chrono::microseconds(100);
  constexpr unsigned kFewestPolls = 128;  // About what a PC manages in that time. A slow machine is slow to wake, too.
  const auto now = Clock::now();
  if (started_ == Clock::time_point{}) started_ = now;
  return (++polls_ <= kFewestPolls || now - started_ <= kPollFor) && yieldUnlessBanned(now);
}

}  // namespace fargpu
