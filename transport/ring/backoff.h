#pragma once

#include "transport/base/bytes.h"

namespace fargpu {

// Decides between polling and sleeping, for one wait. Polling answers several times sooner than a sleep and a wake-up.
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
