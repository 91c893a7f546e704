#include "backend/worker/backlog.h"

namespace fargpu::worker {
namespace {

using Header = wire::RequestHeader;

bool mustWait(wire::Order order, wire::Order held) { return (order & held) != 0 || held == wire::order::kBarrier; }

// The bulk lane is one queue of bytes, so a request that reads it holds it whatever the program's mask says.
Backlog::Batch batchFor(const Header& request) {
  const wire::Order lane = wire::laneFor(request.payloadBytes) == kBulkLane ? wire::order::kBulkLane : 0;
  const bool waited = (request.flags & Header::kWaited) != 0;
  const bool passable = waited && (request.flags & Header::kKeepsOrder) == 0;
  return {request.order | lane, (passable ? 0 : request.order) | lane, waited};
}

}  // namespace

Backlog::Handle Backlog::addStalled(const Header& request) {
  Batch batch = batchFor(request);
  batch.running = true;
  held_ |= batch.holds;
  return batches_.insert(batches_.end(), std::move(batch));
}

bool Backlog::hold(Bytes frame) {
  const Batch batch = batchFor(loadAt<Header>(frame.data()));
  if (!mustWait(batch.order, held_)) return false;

  // A run of like requests, such as one stream's launches, stays together and is run at full speed.
  const Batch& last = batches_.back();
  if (last.running || last.waited || batch.waited || last.order != batch.order) batches_.push_back(batch);
  std::vector<std::byte>& frames = batches_.back().frames;
  frames.insert(frames.end(), frame.begin(), frame.end());
  bytes_ += frame.size();
  held_ |= batch.holds;
  return true;
}

std::vector<Backlog::Handle> Backlog::finish(Handle batch) {
  bytes_ -= batch->frames.size();
  batches_.erase(batch);
  std::vector<Handle> ready;
  held_ = 0;
  for (auto each = batches_.begin(); each != batches_.end(); ++each) {
    if (!each->running && !mustWait(each->order, held_)) {
      each->running = true;
      ready.push_back(each);
    }
    held_ |= each->holds;
  }
  return ready;
}

}  // namespace fargpu::worker
