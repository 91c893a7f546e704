#include "backend/softgpu/device/event.h"

#include <csignal>

namespace fargpu::soft {
namespace {

Event::Progress& progressIn(const SharedBytes& bytes) { return *reinterpret_cast<Event::Progress*>(bytes.get()); }

void announceReached(Event::Progress& progress, std::uint64_t number) {
  std::uint64_t known = progress.reached;
  while (known < number && !progress.reached.compare_exchange_weak(known, number)) {
  }
}

// A marker for another process's record. That process's end counts as reaching it, so nobody waits for ever.
Marker watchForeignRecord(const SharedBytes& shared, std::uint64_t number) {
  if (progressIn(shared).reached >= number) return {};
  return std::make_shared<WorkQueue>()->submit({.run = [shared, number, recorder = progressIn(shared).recorder.load()] {
    pollUntil([&] { return progressIn(shared).reached >= number || (kill(recorder, 0) != 0 && errno == ESRCH); });
  }});
}

}  // namespace

void Event::record(const Stream& stream, const std::vector<Marker>& after) {
  std::uint64_t number = 0;
  if (shared != nullptr) {
    progressIn(shared).recorder = getpid();
    number = ++progressIn(shared).recorded;
  }
  const auto time = std::make_shared<Clock::time_point>();
  const auto reach = [time, number, progress = shared] {
    *time = Clock::now();
    if (progress != nullptr) announceReached(progressIn(progress), number);
  };
  Marker marker = stream.submitRegardless(reach, after);
  const std::lock_guard lock(mutex_);
  latest_ = {std::move(marker), time};
  number_ = number;
}

void Event::recordIn(std::shared_ptr<const CapturePoint> point) {
  const std::lock_guard lock(mutex_);
  latest_ = {.captured = std::move(point)};
}

Event::Record Event::latest() const {
  const std::lock_guard lock(mutex_);
  if (shared != nullptr) {
    const std::uint64_t number = progressIn(shared).recorded;
    // A marker from watching lags a little, and the other process may know better already.
    if (std::exchange(number_, number) != number || progressIn(shared).reached >= number) {
      latest_.marker = watchForeignRecord(shared, number);
    }
  }
  return latest_;
}

}  // namespace fargpu::soft
