#pragma once

#include "transport/base/bytes.h"

namespace fargpu {

// Decides between polling and sleeping, for one wait.
//
// Polling with sched_yield answers several times sooner than a sleep and a wake-up, but beside a busy process a yield
// gives away a whole time slice. So a yield that returns late makes this thread sleep at once for a while.
class Backoff {
 public:
  // Yields and returns true while polling is worthwhile. False means: sleep.
  bool poll();

  void restart() { *this = {}; }

 private:
  Clock::time_point started_;
  unsigned polls_ = 0;
};

}  // namespace fargpu
