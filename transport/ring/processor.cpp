#include "transport/ring/processor.h"

#include <sched.h>
#include <sys/resource.h>

#include <utility>

namespace fargpu {

std::uint32_t thisProcessor() { return ::sched_getcpu() + 1; }

bool processorIsCrowded() {
  constexpr long kCallsBetweenLooks = 64;
  static constinit thread_local long calls = 0, switches = 0;
  if (++calls % kCallsBetweenLooks != 0) return false;
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  // A yield that lets another thread run counts as involuntary.
  return usage.ru_nivcsw - std::exchange(switches, usage.ru_nivcsw) >= kCallsBetweenLooks / 4;
}

void moveToProcessor(std::uint32_t processor) {
  const std::uint32_t index = processor - 1;  // The macros pass over one that is out of range.
  cpu_set_t allowed{}, only{};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(index, &allowed)) return;
  CPU_SET(index, &only);
  ::sched_setaffinity(0, sizeof only, &only);
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace fargpu
