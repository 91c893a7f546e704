#include "transport/ring/processor.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace fargpu {
namespace {

constexpr auto kLateYield = std::chrono::microseconds(500);
constexpr Clock::duration kLongestBan = std::chrono::seconds(1);
constexpr long kCallsBetweenLooks = 32;

struct Crowding {
  Clock::time_point bannedUntil;
  Clock::duration ban{};
  long calls = 0, switches = 0;
};
constinit thread_local Crowding crowding;

}  // namespace

std::uint32_t thisProcessor() { return ::sched_getcpu() + 1; }

// One late yield may be chance, and costs a short ban. Each that follows soon after a ban lengthens the next.
bool yieldUnlessBanned(Clock::time_point now) {
  if (now < crowding.bannedUntil) return false;
  ::sched_yield();
  const auto after = Clock::now();
  if (const auto lost = after - now; lost > kLateYield) {
    const bool again = now - crowding.bannedUntil < 8 * lost;
    crowding.ban = std::min(again ? 4 * std::max(crowding.ban, lost) : lost, kLongestBan);
    crowding.bannedUntil = after + crowding.ban;
  }
  return true;
}

bool processorIsCrowded() {
  if (++crowding.calls % kCallsBetweenLooks != 0) return false;
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  // A yield that lets another thread run counts as involuntary.
  const long switches = usage.ru_nivcsw - std::exchange(crowding.switches, usage.ru_nivcsw);
  return switches >= kCallsBetweenLooks / 4 || Clock::now() < crowding.bannedUntil;
}

void moveToProcessor(std::uint32_t processor) {
  const std::uint32_t index = processor - 1;  // The macros pass over one that is out of range.
  cpu_set_t allowed{}, only{};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(index, &allowed)) return;
  CPU_SET(index, &only);
  ::sched_setaffinity(0, sizeof only, &only);
  ::sched_setaffinity(0, sizeof allowed, &allowed);
  // The ban was earned elsewhere, and a thread that sleeps is soon pulled back there by whoever wakes it.
  crowding.bannedUntil = std::min(crowding.bannedUntil, Clock::now());
}

}  // namespace fargpu
