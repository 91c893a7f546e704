// Stream capture. We track which streams are in one, so that asking costs nothing until a call has failed.

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/values.h"
#include "driver-shim/cuda/stream.h"

namespace fargpu::shim {
namespace {

struct CaptureState {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t serial = 0;
  CUgraph graph = nullptr;
};

// Leaves the dependencies in the stream.
CuResult<CaptureState> askCaptureState(Call& call, const Ref<Stream>& stream, bool dependencies = false,
                                       bool edges = false) {
  Request request(call, wire::Message::CAPTURE_INFO);
  auto body = request.body<wire::CaptureInfo>();
  body.setWithDependencies(dependencies);
  body.setWithEdges(edges);
  request.uses(stream);
  request.finishesItself();
  FARGPU_CHECK(request.ask());
  const auto reply = request.reply<wire::CaptureInfoResult>();
  const auto graph = call.client().adopt<CUgraph>(reply.getGraph(), 0);
  if (dependencies) {
    stream->dependencies = readValues<CUgraphNode>(call, reply.getDependencies(), idOf(graph));
    stream->edges = readValues<CUgraphEdgeData>(call, reply.getEdges(), 0);
    stream->edges.resize(stream->dependencies.size());
  }
  const auto status = std::min<unsigned>(reply.getStatus(), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  return CaptureState{static_cast<CUstreamCaptureStatus>(status), reply.getSerial(), graph};
}

template <typename Begin>
CUresult beginCapture(Call& call, CUstream handle, CUstreamCaptureMode mode, bool ownsGraph, Begin begin) {
  FARGPU_LET(stream, call.stream(handle));
  if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  return enterCapture(call, [&] {
    FARGPU_CHECK(begin());
    FARGPU_LET(state, askCaptureState(call, stream));
    FARGPU_LET(graph, call.find(state.graph));
    stream->join(std::make_shared<Capture>(Capture{state.serial, graph, ownsGraph, stream->id, mode, &call.thread()}));
    call.client().captures.push_back(stream->lastCapture);
    return CUDA_SUCCESS;
  });
}

// The driver has destroyed it.
void forgetGraph(Call& call, Id graph) {
  call.client().erase(graph);
  Request request(call, wire::Message::FORGET_GRAPH);
  request.body<wire::About>().setId(graph);
  request.ask();
}

}  // namespace

CUresult enterCapture(Call& call, const std::function<CUresult()>& enter) {
  Client& client = call.client();
  ++client.capturesWaiting;
  const CUresult result = call.await([&] { return client.waitsOfOurOwn == 0; });
  --client.capturesWaiting;
  FARGPU_CHECK(result);
  ++client.capturesBeginning;
  const auto done = kj::defer([&] {
    --client.capturesBeginning;
    client.session.notify();
  });
  client.kept.releaseAll(call);  // A capturing stream could not free them.
  return enter();
}

CUresult front::cuStreamBeginCapture_v2(Call& call, CUstream hStream, CUstreamCaptureMode mode) {
  return beginCapture(call, hStream, mode, true,
                      [&] { return remote::cuStreamBeginCapture_v2(call, hStream, CU_STREAM_CAPTURE_MODE_RELAXED); });
}

CUresult front::cuStreamBeginCaptureToGraph(Call& call, CUstream hStream, CUgraph hGraph,
                                            const CUgraphNode* dependencies, const CUgraphEdgeData* dependencyData,
                                            size_t numDependencies, CUstreamCaptureMode mode) {
  return beginCapture(call, hStream, mode, false, [&] {
    return remote::cuStreamBeginCaptureToGraph(call, hStream, hGraph, dependencies, dependencyData, numDependencies,
                                               CU_STREAM_CAPTURE_MODE_RELAXED);
  });
}

CUresult front::cuStreamEndCapture(Call& call, CUstream hStream, CUgraph* phGraph) {
  FARGPU_LET(stream, call.stream(hStream));
  if (stream->capture() == nullptr) return remote::cuStreamEndCapture(call, hStream, phGraph);
  const Ref<Capture> capture = stream->lastCapture;
  if (capture->origin == stream->id && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture->thread != &call.thread())
    return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;

  storeIfWanted(phGraph, nullptr);
  const CUresult result = remote::cuStreamEndCapture(call, hStream, phGraph);
  if (const Ref<Stream> origin = call.client().find<CUstream>(capture->origin); origin && result != CUDA_SUCCESS) {
    const CuResult<CaptureState> state = askCaptureState(call, origin);
    if (state && state->status != CU_STREAM_CAPTURE_STATUS_NONE) return result;
  }
  capture->open = false;
  std::erase(call.client().captures, capture);
  const Id graph = std::exchange(capture->graph, nullptr)->id;
  if (capture->ownsGraph && (result != CUDA_SUCCESS || phGraph == nullptr)) forgetGraph(call, graph);
  return result != CUDA_SUCCESS ? result : stream->context->takeFailure(stream.get());
}

CUresult front::cuStreamGetCaptureInfo_v3(Call& call, CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                          CUgraph* graph, const CUgraphNode** dependencies,
                                          const CUgraphEdgeData** edgeData, size_t* numDependencies) {
  FARGPU_LET(stream, call.stream(hStream));
  if (status == nullptr || (edgeData != nullptr && dependencies == nullptr)) return CUDA_ERROR_INVALID_VALUE;
  const Ref<Capture> capture = stream->capture() != nullptr ? stream->lastCapture : nullptr;
  const bool wantsNodes = dependencies != nullptr || numDependencies != nullptr;
  CaptureState state;
  if (capture ? capture->doubtful || wantsNodes : stream->id == 0 && !call.client().captures.empty()) {
    FARGPU_LET(asked, askCaptureState(call, stream, wantsNodes, edgeData != nullptr || dependencies == nullptr));
    state = asked;
    if (capture) capture->doubtful = state.status != CU_STREAM_CAPTURE_STATUS_ACTIVE;
  } else if (capture) {
    state = {CU_STREAM_CAPTURE_STATUS_ACTIVE, capture->serial, handleOf<CUgraph>(capture->graph->id)};
  }
  *status = state.status;
  if (state.status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  storeIfWanted(id, state.serial);
  storeIfWanted(graph, state.graph);
  storeIfWanted(dependencies, stream->dependencies.data());
  storeIfWanted(edgeData, stream->edges.data());
  storeIfWanted(numDependencies, stream->dependencies.size());
  return CUDA_SUCCESS;
}

CUresult front::cuThreadExchangeStreamCaptureMode(Call& call, CUstreamCaptureMode* mode) {
  if (mode == nullptr || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, call.thread().captureMode);
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
