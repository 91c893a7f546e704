#pragma once

#include "backend/softgpu/device/context.h"

namespace fargpu::soft {

struct CapturePoint;

// The latest record of an event.
class Event {
 public:
  using Clock = std::chrono::steady_clock;
  struct Record {
    Marker marker;
    std::shared_ptr<Clock::time_point> time;       // Null if never recorded; set once the marker is reached.
    std::shared_ptr<const CapturePoint> captured;  // In place of those two, if the stream was capturing.
  };
  // What the processes that share an event know of each other's records, which they number from one.
  struct Progress {
    std::atomic<std::uint64_t> recorded;
    std::atomic<std::uint64_t> reached;
    std::atomic<int> recorder;  // A process id.
  };

  Event(std::shared_ptr<Context> owner, unsigned flags, SharedBytes itsProgress = nullptr, bool isImported = false)
      : context(std::move(owner)),
        timed((flags & CU_EVENT_DISABLE_TIMING) == 0),
        shared(std::move(itsProgress)),
        imported(isImported) {}

  void record(const Stream& stream, const std::vector<Marker>& after = {});
  void recordIn(std::shared_ptr<const CapturePoint> point);
  Record latest() const;

  const std::shared_ptr<Context> context;
  const bool timed;
  const SharedBytes shared;  // Holds the Progress of an interprocess event.
  const bool imported;

 private:
  mutable std::mutex mutex_;  // Guards everything below.
  mutable Record latest_;     // Catches up with other processes when it is asked for.
  mutable std::uint64_t number_ = 0;
};

}  // namespace fargpu::soft
