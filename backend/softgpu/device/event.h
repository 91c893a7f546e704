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

  Event(std::shared_ptr<Context> owner, unsigned flags)
      : context(std::move(owner)), timed((flags & CU_EVENT_DISABLE_TIMING) == 0) {}

  void record(const Stream& stream, const std::vector<Marker>& after = {});
  void recordIn(std::shared_ptr<const CapturePoint> point);
  Record latest() const;

  const std::shared_ptr<Context> context;
  const bool timed;

 private:
  mutable std::mutex mutex_;
  Record latest_;
};

}  // namespace fargpu::soft
