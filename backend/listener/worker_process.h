#pragma once

#include <sys/types.h>

#include "backend/listener/snapshot.h"
#include "backend/worker/setup.h"

namespace fargpu::listener {

// A freshly executed child, which inherits nothing of the listener but two sockets and its rings. Killed when this is
// destroyed.
class WorkerProcess {
 public:
  // `role` is the hidden subcommand of `program`: "worker" or "probe".
  static Result<WorkerProcess> start(const std::string& program, const char* role, const std::string& driver);
  WorkerProcess(WorkerProcess&& other) noexcept
      : pid_(std::exchange(other.pid_, 0)),
        ledger_(std::move(other.ledger_)),
        lanes_(std::move(other.lanes_)),
        rings_(std::move(other.rings_)) {}
  ~WorkerProcess() { stop(); }

  pid_t pid() const { return pid_; }
  int ledger() const { return ledger_.get(); }
  int lanes() const { return lanes_.get(); }

  Traffic traffic() const;

  // Returns its wait status.
  int stop();

 private:
  WorkerProcess(pid_t pid, Fd ledger, Fd lanes, Fd rings)
      : pid_(pid), ledger_(std::move(ledger)), lanes_(std::move(lanes)), rings_(std::move(rings)) {}

  pid_t pid_;
  Fd ledger_, lanes_, rings_;
};

// The GPUs that `driver` has. It is asked in a child, so that the listener never loads a driver.
Result<worker::Gpus> probeDriver(const std::string& program, const std::string& driver);

}  // namespace fargpu::listener
