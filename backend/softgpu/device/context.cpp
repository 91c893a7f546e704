#include "backend/softgpu/device/context.h"

#include <algorithm>

namespace fargpu::soft {

// The legacy stream waits for every blocking stream, and each of those waits for it.
WorkQueue::Task Stream::taskFor(Work work) const {
  WorkQueue::Task task{.run = [context = context, work = std::move(work)] { context->run(work); }};
  if (queue == context->legacy_) {
    task.after = context->unfinished(true);
  } else if (Marker legacy = context->legacy_->end(); flags == CU_STREAM_DEFAULT && !legacy.reached()) {
    task.after.push_back(std::move(legacy));
  }
  return task;
}

Marker Stream::submit(Work work, const Marker& after) const {
  WorkQueue::Task task = taskFor(std::move(work));
  if (!after.reached()) task.after.push_back(after);
  return queue->submit(std::move(task));
}

Outcome<> Stream::submitAndWait(Work work) const {
  queue->submitAndWait(taskFor(std::move(work)));
  return context->waitFor({});
}

std::vector<Marker> Stream::outstanding() const {
  return queue == context->legacy_ ? context->unfinished(true) : std::vector{queue->end()};
}

Context::Context(Owner identity) : identity_(identity), streams_{{legacy_, true}} {}

Stream Context::createStream(unsigned flags, int priority) {
  Stream stream{shared_from_this(), std::make_shared<WorkQueue>(), flags, priority};
  const std::lock_guard lock(streamsMutex_);
  std::erase_if(streams_, [](const Member& member) { return member.queue.expired(); });
  streams_.push_back({stream.queue, flags == CU_STREAM_DEFAULT});
  return stream;
}

Stream Context::streamOfThisThread() {
  const std::lock_guard lock(threadsMutex_);
  std::shared_ptr<WorkQueue>& queue = queueOfThread_[std::this_thread::get_id()];
  if (queue == nullptr) queue = createStream(CU_STREAM_DEFAULT, 0).queue;
  return {shared_from_this(), queue};
}

std::vector<Marker> Context::unfinished(bool blockingOnly) {
  std::vector<Marker> markers;
  const std::lock_guard lock(streamsMutex_);
  for (const Member& member : streams_) {
    const std::shared_ptr<WorkQueue> queue = member.blocking || !blockingOnly ? member.queue.lock() : nullptr;
    if (queue == nullptr) continue;
    if (Marker end = queue->end(); !end.reached()) markers.push_back(std::move(end));
  }
  return markers;
}

void Context::run(const Work& work) noexcept {
  if (faulted()) return;
  CUresult healthy = CUDA_SUCCESS;
  fault_.compare_exchange_strong(healthy, toStatus(work));
}

Outcome<> Context::waitFor(const std::vector<Marker>& markers) {
  for (const Marker& marker : markers) marker.wait();
  const std::lock_guard lock(outputMutex_);
  if (!output_.empty()) {
    std::fwrite(output_.data(), 1, output_.size(), stdout);
    std::fflush(stdout);
    output_.clear();
  }
  const CUresult fault = fault_;
  return require(fault == CUDA_SUCCESS, fault);
}

Outcome<> Context::query(const std::vector<Marker>& markers) {
  FARGPU_TRY(require(faulted() || std::all_of(markers.begin(), markers.end(), std::mem_fn(&Marker::reached)),
                     CUDA_ERROR_NOT_READY));
  return waitFor({});
}

// Like CUDA's, the buffer loses its oldest text when full. Trimming only at twice the limit keeps that cheap.
void Context::print(std::string_view text) {
  const std::lock_guard lock(outputMutex_);
  output_ += text;
  const std::size_t limit = limits[CU_LIMIT_PRINTF_FIFO_SIZE];
  if (output_.size() / 2 > limit) output_.erase(0, output_.size() - limit);
}

void Event::record(const Stream& stream) {
  const auto time = std::make_shared<Clock::time_point>();
  Marker marker = stream.submit([time] {
    *time = Clock::now();
    return Ok{};
  });
  const std::lock_guard lock(mutex_);
  latest_ = {std::move(marker), time};
}

Event::Record Event::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

}  // namespace fargpu::soft
