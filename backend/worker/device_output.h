#pragma once

#include "backend/worker/outbox.h"

namespace fargpu::worker {

// The driver prints device code's output on this process's stdout and stderr. This sends it to the program's.
class DeviceOutput {
 public:
  // Takes over both descriptors. The worker's own log goes on to the old stderr.
  static Status capture();

  explicit DeviceOutput(Outbox& outbox) : outbox_(outbox) {}

  void forwardPrinted() { forward(STDOUT_FILENO); }

  // After a failure, since stderr is where a driver explains an assertion or a fault.
  void forwardAll() {
    forwardPrinted();
    forward(STDERR_FILENO);
  }

 private:
  void forward(int fd);

  Outbox& outbox_;
  std::mutex mutex_;
  std::array<off_t, 3> forwarded_{};
};

}  // namespace fargpu::worker
