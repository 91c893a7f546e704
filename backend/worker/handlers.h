#pragma once

#include "backend/worker/job.h"

namespace fargpu::worker {

using Handler = CUresult (*)(Job&);

// Null for a call that this worker does not know.
Handler generatedHandler(std::uint16_t call);
Handler messageHandler(std::uint16_t call);

// One for each Message.
namespace serve {
CUresult hello(Job& job);
CUresult initialize(Job& job);
CUresult openContext(Job& job);
CUresult closeContext(Job& job);
CUresult allocate(Job& job);
CUresult free(Job& job);
CUresult memoryInfo(Job& job);
CUresult upload(Job& job);
CUresult download(Job& job);
CUresult copy(Job& job);
CUresult fill(Job& job);
CUresult load(Job& job);
CUresult findFunction(Job& job);
CUresult findGlobal(Job& job);
CUresult launch(Job& job);
CUresult record(Job& job);
CUresult nvmlInitialize(Job& job);
CUresult nvmlCall(Job& job);
CUresult nvmlProcesses(Job& job);
CUresult mirror(Job& job);
CUresult dropMirror(Job& job);
CUresult patch(Job& job);
CUresult hold(Job& job);
CUresult endHold(Job& job);
CUresult exchange(Job& job);
CUresult resume(Job& job);
CUresult setNode(Job& job);
CUresult getNode(Job& job);
CUresult captureInfo(Job& job);
CUresult forgetGraph(Job& job);
CUresult driverHandle(Job& job);
CUresult drawGraph(Job& job);
CUresult link(Job& job);
CUresult listFunctions(Job& job);
CUresult launchTogether(Job& job);
CUresult exportHandle(Job& job);
CUresult importHandle(Job& job);
CUresult finish(Job& job);
CUresult plainLaunch(Job& job);
CUresult kernelAttributes(Job& job);
}  // namespace serve

}  // namespace fargpu::worker
