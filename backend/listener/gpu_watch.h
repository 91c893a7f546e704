#pragma once

#include <map>
#include <optional>
#include <set>

#include "backend/listener/worker_process.h"

namespace fargpu::listener {

// NVML's view of who has memory on the host's GPUs. A child asks, so that a driver which hangs or crashes cannot take
// the listener with it. Not thread-safe.
class GpuWatch {
 public:
  using Holdings = std::map<std::string, std::uint64_t>;  // Bytes by the UUID of each GPU; 0 if NVML does not say.

  GpuWatch(std::string program, std::string driver, const worker::Gpus& gpus)
      : program_(std::move(program)), driver_(std::move(driver)), gpus_(gpus) {}

  // By process id. Nothing if there is no answer that can be trusted.
  std::optional<std::map<pid_t, Holdings>> read();

  // Lets the child go until the next reading.
  void rest() { probe_.reset(); }

  // Logs what stands in the way of checking, the first time only.
  void complain(const std::string& cause);

 private:
  Result<std::unique_ptr<worker::ProcessReport>> ask();

  const std::string program_, driver_;
  const worker::Gpus& gpus_;
  std::optional<WorkerProcess> probe_;
  Clock::time_point nextAttempt_;
  int readingsWithStrangers_ = 0;
  std::set<std::string> said_;
};

}  // namespace fargpu::listener
