#pragma once

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/graph/capture.h"

namespace fargpu::soft {

// Queues the command, or makes it a node if the stream is capturing.
inline Outcome<> enqueue(Driver& driver, const Stream& stream, const SharedCommand& command) {
  Schedule schedule(driver, stream.context);
  FARGPU_TRY(command->addTo(schedule));
  FARGPU_LET(captured, driver.captures().add(stream, command));
  if (!captured) schedule.submit(stream);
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

// For the calls that cannot be captured.
template <typename Body>
CUresult onLiveStream(CUstream handle, const Body& body) noexcept {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(driver.captures().refuseOn(stream));
    return body(driver, stream);
  });
}

// What the calls that synchronise have in common.
inline Outcome<> synchronizeWith(Driver& driver, Context& context, const std::vector<Marker>& markers) {
  FARGPU_TRY(driver.captures().refuseIfUnsafe());
  FARGPU_TRY(context.waitFor(markers));
  driver.pools().trimToThresholds();
  return Ok{};
}

}  // namespace fargpu::soft
