#pragma once

#include <array>
#include <set>
#include <thread>
#include <unordered_map>

#include "backend/softgpu/device/launch_attributes.h"
#include "backend/softgpu/device/memory.h"
#include "backend/softgpu/device/work_queue.h"

namespace fargpu::soft {

class Context;

// A failure is a fault: it poisons the context, and all later work is skipped.
using Work = std::function<Outcome<>()>;

// What all copies of a Stream share.
struct StreamQueue : WorkQueue {
  std::mutex attributesMutex;
  LaunchAttributes attributes;
};

struct Stream {
  std::shared_ptr<Context> context;
  std::shared_ptr<StreamQueue> queue;
  unsigned flags = CU_STREAM_DEFAULT;
  CUgreenCtx green = nullptr;  // If one was current when the stream was made.

  bool isLegacy() const;
  Marker submit(Work work, const std::vector<Marker>& after = {}) const;
  // For what must happen even after a fault. `action` must not throw.
  Marker submitRegardless(std::function<void()> action, const std::vector<Marker>& after = {}) const;
  Outcome<> submitAndWait(const Work& work) const;
  // What must be reached for the stream to count as idle.
  std::vector<Marker> outstanding() const;

 private:
  WorkQueue::Task taskFor(std::function<void()> action, std::vector<Marker> after) const;
};

// One life of a context, from its creation or first retain until it is destroyed or reset.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(Owner identity);

  const Owner& identity() const { return identity_; }

  Stream createStream(unsigned flags);
  Stream legacyStream() { return {shared_from_this(), legacy_}; }
  Stream streamOfThisThread();

  // Makes all later work of the context wait for the marker.
  void holdUntil(Marker marker);
  std::vector<Marker> unfinished(bool blockingOnly);
  // All three write out what kernels have printed, and then report the fault if there is one.
  Outcome<> synchronize() { return waitFor(unfinished(false)); }
  Outcome<> waitFor(const std::vector<Marker>& markers);
  Outcome<> query(const std::vector<Marker>& markers);

  CUresult fault() const { return fault_; }
  bool faulted() const { return fault_ != CUDA_SUCCESS; }
  Outcome<> checkHealth() { return faulted() ? waitFor({}) : Ok{}; }
  void print(std::string_view text);

  // Returns false if that changed nothing.
  bool setPeer(CUcontext peer, bool reachable);
  // What this context's kernels may do with the allocation.
  CUmemAccess_flags accessTo(const Allocation& allocation);

  std::atomic<std::size_t> heapBytesInUse = 0;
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

  void addHoldsTo(std::vector<Marker>& markers);
  void run(const Work& work) noexcept;

  const Owner identity_;
  const std::shared_ptr<StreamQueue> legacy_ = std::make_shared<StreamQueue>();
  std::atomic<CUresult> fault_ = CUDA_SUCCESS;

  std::mutex streamsMutex_;
  std::vector<Member> streams_;
  std::vector<Marker> holds_;  // Also guarded by streamsMutex_.
  std::mutex threadsMutex_;
  std::unordered_map<std::thread::id, std::shared_ptr<StreamQueue>> queueOfThread_;
  std::mutex peersMutex_;
  std::set<CUcontext> peers_;
  std::mutex outputMutex_;
  std::string output_;
};

}  // namespace fargpu::soft
