#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// In the thread's context. `send` has the worker make it.
CUresult createStream(Call& call, CUstream* handle, unsigned flags, int priority,
                      const std::function<CUresult(const Stream&)>& send);

// Runs `enter`, which puts a stream into a capture, while nothing of ours is synchronising.
CUresult enterCapture(Call& call, const std::function<CUresult()>& enter);

// The graph that `stream` is being captured into, if any, will use the event each time that it runs.
void noteUseByGraph(Call& call, const Stream& stream, Event& event);

}  // namespace fargpu::shim
