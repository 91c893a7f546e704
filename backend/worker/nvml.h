#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backend/worker/setup.h"
#include "transport/wire/nvml_api.h"

namespace fargpu::worker {

// The host's NVML, seen through the GPUs that a session was granted.
class Nvml {
 public:
  // Loads the library that lies beside the driver. If there is none, start() says so.
  explicit Nvml(const std::string& driverPath);

  // Only the first call does anything.
  nvmlReturn_t start(const Gpus& granted);
  const std::string& problem() const { return problem_; }

  // Null if the library lacks it, or has not been started.
  void* find(const char* name) const;

  // In the order granted, which is also CUDA's.
  std::span<const nvmlDevice_t> devices() const { return started_ ? devices_ : std::span<const nvmlDevice_t>(); }

  // For the listener. Starts NVML if need be.
  std::unique_ptr<ProcessReport> listProcesses(const Gpus& gpus);

 private:
  nvmlReturn_t open(const Gpus& granted);

  void* library_;
  std::string problem_;
  std::once_flag once_;
  nvmlReturn_t result_ = NVML_SUCCESS;
  std::atomic<bool> started_ = false;
  std::vector<nvmlDevice_t> devices_;
};

}  // namespace fargpu::worker
