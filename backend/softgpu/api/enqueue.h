#pragma once

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/work/command.h"

namespace fargpu::soft {

inline Outcome<> enqueue(Driver& driver, const Stream& stream, const SharedCommand& command) {
  Schedule schedule(driver, stream.context);
  FARGPU_TRY(command->addTo(schedule));
  schedule.submit(stream);
  return Ok{};
}

// `make` gets the driver and the stream, and returns an Outcome of the command.
template <typename Make>
CUresult enqueueOn(CUstream handle, const Make& make) noexcept {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(command, make(driver, stream));
    return enqueue(driver, stream, command);
  });
}

}  // namespace fargpu::soft
