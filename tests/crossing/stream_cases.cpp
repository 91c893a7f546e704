// Streams, events and captures.
#include <gtest/gtest.h>

#include "tests/crossing/objects.h"

namespace fargpu::test::crossing {
namespace {

CASE("cuStreamCreate", "cuStreamCreateWithPriority") {
  const Token made = out(fresh("CUstream"));
  const Argument priority = ifTaken("priority", -3);
  forwardsAs({made, CU_STREAM_NON_BLOCKING, priority},
             {{"cuStreamCreateWithPriority", {made, CU_STREAM_NON_BLOCKING, priority}}}, kQueued);
}

CASE("cuStreamSynchronize", "cuStreamQuery") {
  const Token stream = itsStream();
  keepBusy(stream);
  forwards({stream});
}

CASE("cuStreamWaitEvent") {
  const Token stream = itsStream();
  forwards({stream, make("CUevent"), CU_EVENT_WAIT_DEFAULT}, kQueued);
  forwards({stream, make("CUevent"), CU_EVENT_WAIT_EXTERNAL});
}

CASE("cuStreamGetFlags") { answers({itsStream(), out(perThread() ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING)}); }
CASE("cuStreamGetDevice") { answers({itsStream(), out(kTrialDevice)}); }
CASE("cuStreamGetCtx", "cuStreamGetCtx_v2") {
  answers({itsStream(), out(trial.context), ifTaken("pGreenCtx", out(CUgreenCtx{}))});
}

CASE("cuStreamGetPriority") {
  const Token stream = itsStream();
  const Arguments set{stream, CU_LAUNCH_ATTRIBUTE_PRIORITY, in(Data(-9).paddedTo(sizeof(CUstreamAttrValue)))};
  prepareAs("cuStreamSetAttribute", set,
            {{"cuStreamSetAttribute", set}, {"cuStreamGetAttribute", {stream, CU_LAUNCH_ATTRIBUTE_PRIORITY, out(-4)}}});
  answers({stream, out(-4)});
}

CASE("cuStreamGetId") {
  const Token stream = itsStream(), id = unknown(), other = unknown();
  answers({stream, out(id)});
  prepareAs("cuStreamGetId", {stream, out(id)}, {});
  answers({make("CUstream"), out(other)});
  EXPECT_NE(inProgram(id), inProgram(other));
}

CASE("cuStreamGetGreenCtx") {
  const Token context = handle(), green = makeGreenContext(context), stream = handle();
  const Arguments arguments{out(stream), green, CU_STREAM_NON_BLOCKING, 0};
  prepareAs("cuGreenCtxStreamCreate", arguments, {{"cuGreenCtxStreamCreate", arguments, context}});
  answers({stream, out(green)});
}

CASE("cuLaunchHostFunc") {
  const HostFunction host;
  if (forwards({itsStream(), host.function, host.data}, kQueued)) host.expectToRun();
}

CASE("cuStreamAddCallback") {
  const CUstreamCallback called = [](CUstream stream, CUresult status, void* data) {
    tellOfCallback(list({stream, status, data}));
  };
  const Token stream = itsStream(), function = twoSided(wordOf(called), 0), data = twoSided(any<std::uint64_t>(), 0);
  if (!forwards({stream, function, data, 0}, kQueued)) return;
  atDriver([&](Visit& call) {
    call.tell({Step::kInvoke, {inDriver(function), inDriver(stream), CUDA_ERROR_ARRAY_IS_MAPPED, inDriver(data)}});
  });
  expectCallback(list({perThread() ? 0 : inProgram(stream), CUDA_ERROR_ARRAY_IS_MAPPED, inProgram(data)}));
}

CASE("cuEventCreate") { forwards({out(fresh("CUevent")), CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING}, kQueued); }
CASE("cuEventRecord") { forwards({make("CUevent"), itsStream()}, kQueued); }
CASE("cuEventRecordWithFlags") { forwards({make("CUevent"), itsStream(), CU_EVENT_RECORD_EXTERNAL}); }

// The worker reports the completion of an event that a stream records. About any other, the driver is asked.
CASE("cuEventQuery", "cuEventSynchronize") {
  const Token event = make("CUevent");
  prepare("cuCtxRecordEvent", {trial.context, event});
  forwards({event});
}

// The worker's threads are not the program's, so the driver's captures are all relaxed.
struct Capture {
  Arrival asked() const {
    return {"cuStreamGetCaptureInfo_v3", {stream, status, serial, out(graph), nullptr, nullptr, ignored()}};
  }
  void begin() const {
    prepareAs("cuStreamBeginCapture_v2", {stream, CU_STREAM_CAPTURE_MODE_GLOBAL},
              {{"cuStreamBeginCapture_v2", {stream, CU_STREAM_CAPTURE_MODE_RELAXED}}, asked()});
  }

  Token graph, stream = itsStream();
  Token status = out(CU_STREAM_CAPTURE_STATUS_ACTIVE), serial = out(sample<cuuint64_t>());
};

CASE("cuStreamBeginCapture_v2") {
  const Capture capture{handle()};
  forwardsAs({capture.stream, ifTaken("mode", CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)},
             {{"cuStreamBeginCapture_v2", {capture.stream, CU_STREAM_CAPTURE_MODE_RELAXED}}, capture.asked()});
}

CASE("cuStreamBeginCaptureToGraph") {
  const Capture capture{make("CUgraph")};
  const Token nodes = in(list({make("CUgraphNode"), make("CUgraphNode")})),
              edges = in(noise(2 * sizeof(CUgraphEdgeData)));
  forwardsAs({capture.stream, capture.graph, nodes, edges, 2, CU_STREAM_CAPTURE_MODE_GLOBAL},
             {{"cuStreamBeginCaptureToGraph",
               {capture.stream, capture.graph, nodes, edges, 2, CU_STREAM_CAPTURE_MODE_RELAXED}},
              capture.asked()});
}

CASE("cuStreamEndCapture") {
  const Capture capture{fresh("CUgraph")};
  capture.begin();
  forwards({capture.stream, out(capture.graph)});
}

CASE("cuStreamIsCapturing", "cuStreamGetCaptureInfo") {
  const Capture capture{handle()};
  answers({capture.stream, out(CU_STREAM_CAPTURE_STATUS_NONE), ifTaken("id_out", out({}, sizeof(cuuint64_t)))});
  capture.begin();
  answers({capture.stream, capture.status, ifTaken("id_out", capture.serial)});
}

CASE("cuStreamGetCaptureInfo_v3") {
  const Capture capture{fresh("CUgraph")};
  capture.begin();
  forwards({capture.stream, capture.status, capture.serial, out(capture.graph),
            out(in(list({fresh("CUgraphNode"), fresh("CUgraphNode")}))),
            ifTaken("edgeData_out", out(in(noise(2 * sizeof(CUgraphEdgeData))))), out(std::size_t{2})});
}

CASE("cuThreadExchangeStreamCaptureMode") {
  answers({inout(CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_GLOBAL)});
  answers({inout(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED)});
}

}  // namespace
}  // namespace fargpu::test::crossing
