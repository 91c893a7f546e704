#pragma once

#include <cuda.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "driver-shim/ioctl/protocol.h"

namespace fargpu::agent {

// Runs one descriptor's ioctls as calls of the shim's libcuda. Each handler returns an errno, or 0.
class Device {
 public:
  explicit Device(std::byte* window) : window_(window) {}

  // Runs an order, and sends its answer.
  void serve(Order order);

 private:
  struct Kernel {
    CUfunction function;
    std::size_t argumentBytes;
  };
  struct Module {
    CUmodule handle;
    std::map<CUfunction, std::uint64_t> kernels;
  };

  int run(Order& order);
  int enter();
  int select(const fargpu_select& in);
  int query(fargpu_query& out) const;
  int copy(const Order& order) const;
  int load(Order& order);
  int unload(const fargpu_unload& in);
  int findKernel(fargpu_kernel& in);
  int launch(const fargpu_launch& in);
  int synchronize();
  [[noreturn]] void watch();
  void send(Answer answer);

  std::byte* const window_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::string image_;  // The pieces so far.
  std::uint64_t lastHandle_ = 0;
  std::map<std::uint64_t, Module> modules_;
  std::map<std::uint64_t, Kernel> kernels_;
  bool watching_ = false;

  std::mutex waiting_;  // The driver may report a failure only once, so one thread waits for it at a time.
  std::mutex mutex_;
  std::condition_variable launched_;
  Progress progress_;  // Guarded by mutex_.
};

}  // namespace fargpu::agent
