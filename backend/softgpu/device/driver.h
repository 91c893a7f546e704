#pragma once

#include "backend/softgpu/device/context.h"
#include "backend/softgpu/device/exports.h"
#include "backend/softgpu/device/handles.h"
#include "backend/softgpu/device/pool.h"
#include "backend/softgpu/device/settings.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {

class Captures;

// What a CUcontext names. A primary context's slot outlives each of its lives.
struct ContextSlot {
  Owner identity;
  bool primary = false;
  std::atomic<unsigned> flags = 0;
  // A green context has no life of its own, and shows that of `base`.
  std::shared_ptr<ContextSlot> base;
  CUgreenCtx green = nullptr;
  unsigned multiprocessors = hardware::kMultiprocessors;

  std::mutex lifeMutex;  // Held while a life begins or ends, which may take long. Guards retainCount.
  unsigned retainCount = 0;
  std::mutex mutex;  // Guards `live`, and is held only briefly.
  std::shared_ptr<Context> live;

  std::shared_ptr<Context> current() {
    if (base != nullptr) return base->current();
    const std::lock_guard lock(mutex);
    return live;
  }
  void replace(std::shared_ptr<Context> context) {
    const std::lock_guard lock(mutex);
    live = std::move(context);
  }
};

// All state of the library. Never destroyed, as programs make calls while they exit.
class Driver {
 public:
  // Only the first call does any work; its outcome is final.
  static Outcome<> initialize();
  static Driver* ifInitialized();
  // The calling thread's contexts, with the current one last.
  static std::vector<CUcontext>& contextStack();

  const Settings& settings() const { return settings_; }
  Memory& memory() { return *memory_; }
  Handles& handles() { return handles_; }
  Pools& pools() { return pools_; }
  Exports& exports() { return exports_; }
  Captures& captures() { return *captures_; }
  std::recursive_mutex& graphMutex() { return graphMutex_; }
  // For work that belongs to no stream.
  WorkQueue& background() { return *background_; }

  Outcome<int> physicalIndexOf(CUdevice device) const;
  Outcome<CUdevice> deviceWithIndex(int physicalIndex) const;
  // The device that a location names. No other kind of location holds memory here.
  Outcome<CUdevice> deviceAt(const CUmemLocation& location) const;
  Outcome<std::shared_ptr<ContextSlot>> primarySlot(CUdevice device) const;
  Outcome<std::shared_ptr<ContextSlot>> slot(CUcontext context) const;
  Outcome<std::shared_ptr<ContextSlot>> currentSlot() const;
  std::shared_ptr<ContextSlot> addSlot(CUdevice device, bool primary);
  Outcome<> removeSlot(const ContextSlot& slot);
  // Ends the slot's life, if it has one: waits for its work, and frees all that it owns. Needs its lifeMutex.
  void retire(ContextSlot& slot);

  // All fail with the context's fault, if it has one.
  Outcome<std::shared_ptr<Context>> currentContext() const { return context(nullptr); }
  // The current one, if `handle` is null.
  Outcome<std::shared_ptr<Context>> context(CUcontext handle) const;
  Outcome<Stream> stream(CUstream handle) const;
  // Whether the handle stands for a stream of whichever context is current.
  static bool isSpecial(CUstream handle) {
    return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  }

 private:
  Driver(Settings settings, std::unique_ptr<Memory> memory);
  static Outcome<> create();

  const Settings settings_;
  const std::unique_ptr<Memory> memory_;
  Handles handles_;
  Pools pools_;
  Exports exports_{memory_->arena()};
  std::recursive_mutex graphMutex_;
  const std::shared_ptr<Captures> captures_;
  const std::shared_ptr<WorkQueue> background_ = std::make_shared<WorkQueue>();
  std::vector<std::shared_ptr<ContextSlot>> primaries_;
};

}  // namespace fargpu::soft
