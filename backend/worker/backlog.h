#pragma once

#include <list>
#include <vector>

#include "transport/wire/frame.h"

namespace fargpu::worker {

// Keeps requests in order while some are stalled in the driver: it knows which wait, and for what. Not thread-safe.
class Backlog {
 public:
  // Requests that one thread is to run, in order.
  struct Batch {
    wire::Order order = 0;
    wire::Order holds = 0;  // The part of `order` that keeps later requests back.
    bool waited = false;
    bool running = false;
    std::vector<std::byte> frames;
  };
  using Handle = std::list<Batch>::iterator;

  // A request that was started at once, and has not come back.
  Handle addStalled(const wire::RequestHeader& request);

  // Keeps a copy of `frame` and returns true if it must wait for something earlier.
  bool hold(Bytes frame);

  // Returns the batches that may run now, and marks them running.
  std::vector<Handle> finish(Handle batch);

  bool empty() const { return batches_.empty(); }
  bool full() const { return bytes_ > kMaxBytes || batches_.size() > kMaxBatches; }

 private:
  static constexpr std::size_t kMaxBytes = 8 * kMiB, kMaxBatches = 1024;

  std::list<Batch> batches_;  // In the order sent.
  wire::Order held_ = 0;      // By all of them.
  std::size_t bytes_ = 0;
};

}  // namespace fargpu::worker
