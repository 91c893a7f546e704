#include "transport/ring/backoff.h"

#include <sched.h>

#include <algorithm>

namespace fargpu {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kPollFor = 100us;
constexpr unsigned kFewestPolls = 128;  // What a PC manages in that time. A slow machine is slow to wake, too.
constexpr Clock::duration kLateYield = 500us;
constexpr Clock::duration kLongestBan = 1s;

// One late yield may be chance, and costs a short ban. Each that follows soon after a ban lengthens the next.
struct Crowding {
  Clock::time_point bannedUntil;
  Clock::duration ban{};
};
constinit thread_local Crowding crowding;

}  // namespace

bool Backoff::poll() {
  const auto before = Clock::now();
  if (started_ == Clock::time_point{}) started_ = before;
  if (before < crowding.bannedUntil || (++polls_ > kFewestPolls && before - started_ > kPollFor)) return false;

  ::sched_yield();
  const auto after = Clock::now();
  if (const auto lost = after - before; lost > kLateYield) {
    const bool again = before - crowding.bannedUntil < 8 * lost;
    crowding.ban = std::min(again ? 16 * std::max(crowding.ban, lost) : lost, kLongestBan);
    crowding.bannedUntil = after + crowding.ban;
  }
  return true;
}

}  // namespace fargpu
