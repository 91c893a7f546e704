#pragma once

#include <condition_variable>
#include <map>
#include <vector>

#include "backend/worker/outbox.h"

namespace fargpu::worker {

// Where the driver's callbacks meet the program's. One that holds up its stream waits at a gate until the program has
// answered. They may not call the driver, so Completions sends the notices, after the results that must come first.
class Gates {
 public:
  struct Due {
    std::uint32_t callback = 0;
    int status = 0;
    std::vector<std::byte> body;
  };

  explicit Gates(Endpoint& endpoint);

  // For the driver to call. `callback` is the program's id for it, in place of a pointer.
  static void hold(void* callback) noexcept { holdWithStatus(nullptr, CUDA_SUCCESS, callback); }
  static void holdWithStatus(CUstream, CUresult status, void* callback) noexcept;
  static void tell(void* callback, int status, Bytes argument) noexcept;

  // When this callback's gate is reached, the program is to fill `buffer`. An empty one withdraws that.
  void expectUpload(std::uint32_t callback, MutableBytes buffer);

  CUresult resume(std::uint64_t gate, std::size_t offset, Bytes bytes, bool more);

  bool anyDue() const { return anyDue_; }
  std::vector<Due> takeDue();

 private:
  void announce(void* callback, int status, std::uint64_t gate, Bytes argument);

  Endpoint& endpoint_;
  std::atomic<bool> anyDue_ = false;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable opened_;
  std::vector<Due> due_;
  std::map<std::uint32_t, MutableBytes> uploads_;  // By callback.
  std::map<std::uint64_t, MutableBytes> closed_;   // By gate.
  std::uint64_t lastGate_ = 0;
};

}  // namespace fargpu::worker
