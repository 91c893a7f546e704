#include "backend/softgpu/graph/capture.h"

#include <algorithm>

namespace fargpu::soft {
namespace {

Failure invalidate(Capture& capture, CUresult status) {
  capture.invalidated = true;
  return {status};
}

// Whether the legacy stream would have to wait for the member.
bool holdsUp(const Captures::Member& member, const Stream& stream) {
  return stream.isLegacy() && member.stream.context == stream.context && member.stream.flags == CU_STREAM_DEFAULT;
}

bool isJoined(const Capture& capture, std::vector<CUgraphNode> ends) {
  ends.insert(ends.end(), capture.excused.begin(), capture.excused.end());
  std::set<CUgraphNode> reached;
  while (!ends.empty()) {
    const Outcome<GraphNode*> node = capture.graph->node(ends.back());
    ends.pop_back();
    if (!node || !reached.insert((*node)->handle).second) continue;
    for (const Dependency& dependency : (*node)->dependencies) ends.push_back(dependency.node);
  }
  return std::ranges::all_of(capture.captured, [&](CUgraphNode node) { return reached.contains(node); });
}

}  // namespace

void Captures::Member::dependOn(const Dependencies& more, bool instead) {
  if (instead) {
    nodes.clear();
    edges.clear();
  }
  for (const Dependency& dependency : more) {
    if (std::ranges::count(nodes, dependency.node) != 0) continue;
    nodes.push_back(dependency.node);
    edges.push_back(dependency.data);
  }
}

CUstreamCaptureMode& Captures::modeOfThisThread() {
  static constinit thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

Outcome<> Captures::begin(const Stream& stream, CUstreamCaptureMode mode, std::shared_ptr<Graph> graph,
                          const Dependencies& after) {
  FARGPU_TRY(require(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED));
  FARGPU_TRY(require(!stream.isLegacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
  const Lock lock(mutex_);
  FARGPU_TRY(require(!members_.contains(stream.queue.get()), CUDA_ERROR_ILLEGAL_STATE));
  const bool isNew = graph == nullptr;
  if (isNew) graph = Graph::create(handles_);
  FARGPU_TRY(graph->check(after));
  Capture capture{++lastId_, std::move(graph), isNew, mode, std::this_thread::get_id(), stream.queue.get()};
  join(stream, std::make_shared<Capture>(std::move(capture)), after);
  return Ok{};
}

void Captures::join(const Stream& stream, const std::shared_ptr<Capture>& capture, const Dependencies& after) {
  members_.try_emplace(stream.queue.get(), Member{stream, capture}).first->second.dependOn(after, false);
  any_ = true;
}

Outcome<CUgraph> Captures::end(const Stream& stream) {
  const Lock lock(mutex_);
  FARGPU_LET(member, peek(stream));
  if (member == nullptr) return Failure{CUDA_ERROR_ILLEGAL_STATE};
  const std::shared_ptr<Capture> capture = member->capture;
  if (capture->origin != stream.queue.get()) return invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  const bool rightThread =
      capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id();
  const CUresult status = !rightThread                         ? CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
                          : capture->invalidated               ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                          : !isJoined(*capture, member->nodes) ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                                                               : CUDA_SUCCESS;
  finish(capture, status == CUDA_SUCCESS);
  FARGPU_TRY(require(status == CUDA_SUCCESS, status));
  return capture->graph->handle;
}

void Captures::finish(const std::shared_ptr<Capture>& capture, bool keepGraph) {
  std::erase_if(members_, [&](const auto& entry) { return entry.second.capture == capture; });
  any_ = !members_.empty();
  if (!capture->ownsGraph || keepGraph) return;
  capture->graph->destroy();
  // Another capture may have been adding to it, or to a graph inside it.
  for (const auto& [queue, member] : members_) member.capture->invalidated |= member.capture->graph->handle == nullptr;
}

void Captures::abandon(const StreamQueue* queue, const Context* context) {
  if (!any_) return;
  const Lock lock(mutex_);
  for (const auto& [key, member] : std::map(members_)) {
    if (key != queue && member.stream.context.get() != context) continue;
    if (member.capture->origin == key) finish(member.capture, false);
    members_.erase(key);
  }
}

Outcome<Captures::Member*> Captures::peek(const Stream& stream) {
  const Lock lock(mutex_);
  for (const auto& [queue, member] : members_)
    FARGPU_TRY(require(!holdsUp(member, stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
  const auto found = members_.find(stream.queue.get());
  return found == members_.end() ? nullptr : &found->second;
}

bool Captures::isBuilding(const Graph& graph) {
  const Lock lock(mutex_);
  for (const auto& [queue, member] : members_) {
    for (const Graph* each = member.capture->graph.get(); each != nullptr; each = each->parent) {
      if (each == &graph) return true;
    }
  }
  return false;
}

Outcome<Captures::Member*> Captures::use(const Stream& stream) {
  FARGPU_TRY(
      invalidateIf([&](const Member& member) { return holdsUp(member, stream); }, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
  FARGPU_LET(member, peek(stream));
  FARGPU_TRY(require(member == nullptr || !member->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
  return member;
}

Outcome<> Captures::setDependencies(const Stream& stream, const Dependencies& dependencies, bool instead) {
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  if (member == nullptr) return Failure{CUDA_ERROR_ILLEGAL_STATE};
  Capture& capture = *member->capture;
  FARGPU_TRY(capture.graph->check(dependencies));
  if (instead) capture.excused.insert(capture.excused.end(), member->nodes.begin(), member->nodes.end());
  member->dependOn(dependencies, instead);
  return Ok{};
}

Outcome<bool> Captures::isCapturing(const Stream& stream) {
  if (!any_) return false;
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  return member != nullptr;
}

Outcome<bool> Captures::add(const Stream& stream, const SharedCommand& command) {
  if (!any_) return false;
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  if (member == nullptr) return false;
  FARGPU_LET(node, member->capture->graph->add(command, member->dependencies()));
  member->capture->captured.push_back(node->handle);
  member->dependOn({{node->handle}}, true);
  return true;
}

Outcome<bool> Captures::record(const Stream& stream, Event& event) {
  if (!any_) return false;
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  if (member != nullptr)
    event.recordIn(std::make_shared<CapturePoint>(CapturePoint{member->capture, member->dependencies()}));
  return member != nullptr;
}

Outcome<bool> Captures::wait(const Stream& stream, const Event& event) {
  const Event::Record record = event.latest();
  if (!any_ && record.captured == nullptr) return false;
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  if (record.captured == nullptr) {
    if (member == nullptr || record.marker.queue == nullptr) return member != nullptr;
    return invalidate(*member->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  const std::shared_ptr<Capture> capture = record.captured->capture.lock();
  if (capture == nullptr) return Failure{CUDA_ERROR_CAPTURED_EVENT};
  if (stream.isLegacy()) return invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (member != nullptr && member->capture != capture) {
    capture->invalidated = true;
    return invalidate(*member->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  join(stream, capture, record.captured->dependencies);
  return true;
}

Outcome<> Captures::refuseOn(const Stream& stream) {
  if (!any_) return Ok{};
  const Lock lock(mutex_);
  FARGPU_LET(member, use(stream));
  if (member != nullptr) return invalidate(*member->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return Ok{};
}

Outcome<> Captures::refuseIn(const Context& context) {
  return invalidateIf([&](const Member& member) { return member.stream.context.get() == &context; },
                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Outcome<> Captures::refuseFor(const Event& event) {
  const std::shared_ptr<const CapturePoint> point = event.latest().captured;
  if (point == nullptr) return Ok{};
  const Lock lock(mutex_);
  if (const std::shared_ptr<Capture> capture = point->capture.lock()) capture->invalidated = true;
  return Failure{CUDA_ERROR_CAPTURED_EVENT};
}

Outcome<> Captures::refuseIfUnsafe() {
  const CUstreamCaptureMode mode = modeOfThisThread();
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return Ok{};
  const auto forbids = [&](const Member& member) {
    const Capture& capture = *member.capture;
    return capture.thread == std::this_thread::get_id()
               ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
               : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  return invalidateIf(forbids, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Outcome<> Captures::invalidateIf(const std::function<bool(const Member&)>& conflicts, CUresult status) {
  if (!any_) return Ok{};
  const Lock lock(mutex_);
  Outcome<> outcome = Ok{};
  for (const auto& [queue, member] : members_) {
    if (conflicts(member)) outcome = invalidate(*member.capture, status);
  }
  return outcome;
}

}  // namespace fargpu::soft
