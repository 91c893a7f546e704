#include "backend/softgpu/device/event.h"

namespace fargpu::soft {

void Event::record(const Stream& stream, const std::vector<Marker>& after) {
  const auto time = std::make_shared<Clock::time_point>();
  Marker marker = stream.submitRegardless([time] { *time = Clock::now(); }, after);
  const std::lock_guard lock(mutex_);
  latest_ = {std::move(marker), time};
}

void Event::recordIn(std::shared_ptr<const CapturePoint> point) {
  const std::lock_guard lock(mutex_);
  latest_ = {.captured = std::move(point)};
}

Event::Record Event::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

}  // namespace fargpu::soft
