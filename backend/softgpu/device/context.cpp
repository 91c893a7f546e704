#include "backend/softgpu/device/context.h"

#include <algorithm>

namespace fargpu::soft {

bool Stream::isLegacy() const { return queue == context->legacy_; }

// The legacy stream waits for every blocking stream, and each of those waits for it.
WorkQueue::Task Stream::taskFor(std::function<void()> action, std::vector<Marker> after) const {
  if (isLegacy()) {
    std::ranges::move(context->unfinished(true), std::back_inserter(after));
  } else if (Marker legacy = context->legacy_->end(); flags == CU_STREAM_DEFAULT && !legacy.reached()) {
    after.push_back(std::move(legacy));
  }
  context->addHoldsTo(after);
  return {std::move(after), std::move(action)};
}

Marker Stream::submit(Work work, const std::vector<Marker>& after) const {
  return submitRegardless([context = context, work = std::move(work)] { context->run(work); }, after);
}

Marker Stream::submitRegardless(std::function<void()> action, const std::vector<Marker>& after) const {
  return queue->submit(taskFor(std::move(action), after));
}

Outcome<> Stream::submitAndWait(const Work& work) const {
  queue->submitAndWait(taskFor([&] { context->run(work); }, {}));
  return context->waitFor({});
}

std::vector<Marker> Stream::outstanding() const {
  return isLegacy() ? context->unfinished(true) : std::vector{queue->end()};
}

Context::Context(Owner identity) : identity_(identity), streams_{{legacy_, true}} {}

Stream Context::createStream(unsigned flags) {
  Stream stream{shared_from_this(), std::make_shared<StreamQueue>(), flags};
  const std::lock_guard lock(streamsMutex_);
  std::erase_if(streams_, [](const Member& member) { return member.queue.expired(); });
  streams_.push_back({stream.queue, flags == CU_STREAM_DEFAULT});
  return stream;
}

Stream Context::streamOfThisThread() {
  const std::lock_guard lock(threadsMutex_);
  std::shared_ptr<StreamQueue>& queue = queueOfThread_[std::this_thread::get_id()];
  if (queue == nullptr) queue = createStream(CU_STREAM_DEFAULT).queue;
  return {shared_from_this(), queue};
}

void Context::holdUntil(Marker marker) {
  const std::lock_guard lock(streamsMutex_);
  holds_.push_back(std::move(marker));
}

void Context::addHoldsTo(std::vector<Marker>& markers) {
  const std::lock_guard lock(streamsMutex_);
  std::erase_if(holds_, std::mem_fn(&Marker::reached));
  markers.insert(markers.end(), holds_.begin(), holds_.end());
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

bool Context::setPeer(CUcontext peer, bool reachable) {
  const std::lock_guard lock(peersMutex_);
  return reachable ? peers_.insert(peer).second : peers_.erase(peer) != 0;
}

CUmemAccess_flags Context::accessTo(const Allocation& allocation) {
  if (allocation.permissions != nullptr) return (*allocation.permissions)[identity_.device];
  if (allocation.onHost() || allocation.owner.context == identity_.context) return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  const std::lock_guard lock(peersMutex_);
  return peers_.contains(allocation.owner.context) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

}  // namespace fargpu::soft
