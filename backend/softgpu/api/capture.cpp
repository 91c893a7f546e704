#include <algorithm>

#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/api/graph.h"

using namespace fargpu;
using namespace fargpu::soft;

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return onStream(
      handle, [&](Driver& driver, const Stream& stream) { return driver.captures().begin(stream, mode, nullptr, {}); });
}

CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graphHandle, const CUgraphNode* nodes,
                                     const CUgraphEdgeData* edges, size_t count, CUstreamCaptureMode mode) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    const std::lock_guard lock(driver.graphMutex());
    FARGPU_LET(graph, graphNamed(driver, graphHandle));
    FARGPU_LET(dependencies, dependenciesFrom(nodes, edges, count));
    return driver.captures().begin(stream, mode, graph, dependencies);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  answerIfAsked(graph, nullptr);
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(captured, driver.captures().end(stream));
    answerIfAsked(graph, captured);
    return Ok{};
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return withDriver([&](Driver&) -> Outcome<> {
    if (mode == nullptr || static_cast<unsigned>(*mode) > CU_STREAM_CAPTURE_MODE_RELAXED)
      return Failure{CUDA_ERROR_INVALID_VALUE};
    std::swap(*mode, Captures::modeOfThisThread());
    return Ok{};
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(require(nodes != nullptr || edges == nullptr));
    const std::lock_guard lock(driver.graphMutex());
    FARGPU_LET(member, driver.captures().peek(stream));
    if (member == nullptr) return answer(status, CU_STREAM_CAPTURE_STATUS_NONE);
    if (member->capture->invalidated) return answer(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    FARGPU_TRY(require(
        nodes == nullptr || edges != nullptr || std::ranges::all_of(member->dependencies(), &Dependency::isPlain),
        CUDA_ERROR_LOSSY_QUERY));
    answerIfAsked(id, member->capture->id);
    answerIfAsked(graph, member->capture->graph->handle);
    answerIfAsked(nodes, member->nodes.data());
    answerIfAsked(edges, member->edges.data());
    answerIfAsked(count, member->nodes.size());
    return answer(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes, const CUgraphEdgeData* edges,
                                           size_t count, unsigned flags) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    FARGPU_LET(dependencies, dependenciesFrom(nodes, edges, count));
    return driver.captures().setDependencies(stream, dependencies, flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  });
}
