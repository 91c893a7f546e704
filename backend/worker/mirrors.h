#pragma once

#include <functional>

#include "backend/worker/device_mover.h"
#include "backend/worker/outbox.h"
#include "backend/worker/quota.h"
#include "transport/base/range_map.h"
#include "transport/wire/messages.h"

namespace fargpu::worker {

// The worker's copies of the program's host memory.
class Mirrors {
 public:
  // Called after small blocks, which may be flags, have been read and before they are sent. Returns the bulk position.
  using SendDownloads = std::function<std::uint64_t()>;

  using Kind = wire::Mirror::Kind;

  Mirrors(const Driver& driver, Outbox& outbox) : driver_(driver), outbox_(outbox) {}

  // In the current context. The span is a free part of the window. `countPinned` is asked before any is pinned.
  CUresult create(bool managed, wire::Span span, CUcontext context, CUdevice device,
                  const std::function<CuResult<std::shared_ptr<Counted>>(std::uint64_t)>& countPinned);

  // For real managed memory, which WSL2 forbids the CPU to touch while kernels run. So it is reached through a context,
  // and directly only when there is none.
  CUresult createVariable(wire::Span span);
  CuResult<Kind> drop(wire::Span span);

  CUresult openContext(CUcontext context);
  void closeContext(CUcontext context);

  CUresult apply(Bytes patch);

  // False if too many spans are held.
  bool hold(std::uint32_t id, Bytes spans);
  void endHold(std::uint32_t id);
  bool holding() const { return holding_; }

  // Sends what the device has changed in the spans that are held.
  void sendChanges(const SendDownloads& sendDownloads) { send(false, sendDownloads); }

  // While this is on, exchange() sends the changes to pinned memory, as often as their cost allows.
  void setExchanging(bool on) { exchanging_ = on; }
  bool exchanging() const { return exchanging_; }
  void exchange(const SendDownloads& sendDownloads);

 private:
  struct Mirror {
    Kind kind{};
    bool onDevice = false;
    CUcontext context = nullptr;
    std::shared_ptr<Counted> pinned;
    std::shared_ptr<Mapping> twin;
  };
  using Range = RangeMap<Mirror>::Range;

  CUresult mapOnDevice(wire::Span span, CUcontext context, CUdevice device);
  CUresult mapOnHost(wire::Span span) const;
  CUresult add(wire::Span span, Mirror mirror);
  CUresult prepareMover(CUcontext context);
  CUcontext routeTo(const Mirror& mirror) const;
  template <typename Use>
  CUresult withMover(CUcontext context, Use use);
  void send(bool onlyPinned, const SendDownloads& sendDownloads);

  const Driver& driver_;
  Outbox& outbox_;
  std::atomic<bool> holding_ = false, exchanging_ = false;
  Clock::time_point nextExchange_;  // Only the thread that is reporting uses it.

  std::mutex creating_;  // Guards the next two. Taken before `mutex_`, which patches need meanwhile.
  std::set<CUcontext> contexts_;
  bool hasVariables_ = false;  // Then every context has a mover.

  std::mutex mutex_;  // Guards the rest, and keeps a patch from landing between reading memory and comparing it.
  RangeMap<Mirror> mirrors_;
  std::map<CUcontext, DeviceMover> movers_;
  std::map<std::uint32_t, std::vector<wire::Span>> holds_;
  wire::HeldSpans held_;
  std::size_t spansHeld_ = 0;
};

}  // namespace fargpu::worker
