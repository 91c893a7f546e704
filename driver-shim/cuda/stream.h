#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// In the thread's context. `send` has the worker make it.
CUresult createStream(Call& call, CUstream* handle, unsigned flags, int priority,
                      const std::function<CUresult(const Stream&)>& send);

// The graph that `stream` is being captured into, if any, will use the event each time that it runs.
void noteUseByGraph(Call& call, const Stream& stream, Event& event);

}  // namespace fargpu::shim
