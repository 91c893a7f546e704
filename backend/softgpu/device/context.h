#pragma once

#include <array>
#include <thread>
#include <unordered_map>

#include "backend/softgpu/device/memory.h"
#include "backend/softgpu/device/work_queue.h"

namespace fargpu::soft {

class Context;

// A failure is a fault: it poisons the context, and all later work is skipped.
using Work = std::function<Outcome<>()>;

struct Stream {
  std::shared_ptr<Context> context;
  std::shared_ptr<WorkQueue> queue;
  unsigned flags = CU_STREAM_DEFAULT;
  int priority = 0;

  Marker submit(Work work, const Marker& after = {}) const;
  Outcome<> submitAndWait(Work work) const;
  // What must be reached for the stream to count as idle.
  std::vector<Marker> outstanding() const;

 private:
  WorkQueue::Task taskFor(Work work) const;
};

// One life of a context, from its creation or first retain until it is destroyed or reset.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(Owner identity);

  const Owner& identity() const { return identity_; }

  Stream createStream(unsigned flags, int priority);
  Stream legacyStream() { return {shared_from_this(), legacy_}; }
  Stream streamOfThisThread();

  // All three write out what kernels have printed, and then report the fault if there is one.
  Outcome<> synchronize() { return waitFor(unfinished(false)); }
  Outcome<> waitFor(const std::vector<Marker>& markers);
  Outcome<> query(const std::vector<Marker>& markers);

  bool faulted() const { return fault_ != CUDA_SUCCESS; }
  Outcome<> checkHealth() { return faulted() ? waitFor({}) : Ok{}; }
  void print(std::string_view text);

  // By CUlimit.
  std::array<std::atomic<std::size_t>, CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1> limits{1024, 1 << 20, 8 << 20, 2,
                                                                                     2048, 64,      0};
  std::atomic<CUfunc_cache> cacheConfig = CU_FUNC_CACHE_PREFER_NONE;

 private:
  friend struct Stream;
  struct Member {
    std::weak_ptr<WorkQueue> queue;  // A destroyed stream lasts as long as its work.
    bool blocking;
  };

  std::vector<Marker> unfinished(bool blockingOnly);
  void run(const Work& work) noexcept;

  const Owner identity_;
  const std::shared_ptr<WorkQueue> legacy_ = std::make_shared<WorkQueue>();
  std::atomic<CUresult> fault_ = CUDA_SUCCESS;

  std::mutex streamsMutex_;
  std::vector<Member> streams_;
  std::mutex threadsMutex_;
  std::unordered_map<std::thread::id, std::shared_ptr<WorkQueue>> queueOfThread_;
  std::mutex outputMutex_;
  std::string output_;
};

// The latest record of an event.
class Event {
 public:
  using Clock = std::chrono::steady_clock;
  struct Record {
    Marker marker;
    std::shared_ptr<Clock::time_point> time;  // Null if never recorded; set once the marker is reached.
  };

  Event(std::shared_ptr<Context> owner, unsigned flags)
      : context(std::move(owner)), timed((flags & CU_EVENT_DISABLE_TIMING) == 0) {}

  void record(const Stream& stream);
  Record latest() const;

  const std::shared_ptr<Context> context;
  const bool timed;

 private:
  mutable std::mutex mutex_;
  Record latest_;
};

}  // namespace fargpu::soft
