#include "backend/softgpu/api/enqueue.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// The forms without a stream also return at once, unless the memory is the host's.
CUresult fillOn(CUstream handle, CUDA_MEMSET_NODE_PARAMS_v2 params, bool waitsIfOnHost) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (params.width == 0 || params.height == 0) return Ok{};
    params.ctx = stream.context->identity().context;
    FARGPU_LET(command, fillCommand(params));
    FARGPU_TRY(enqueue(driver, stream, command));
    const std::shared_ptr<Allocation> target = waitsIfOnHost ? driver.memory().find(params.dst) : nullptr;
    return target != nullptr && target->onHost() ? stream.context->waitFor({stream.queue->end()}) : Ok{};
  });
}

CUresult runOne(CUstream stream, CUstreamBatchMemOpParams step) { return cuStreamBatchMemOp(stream, 1, &step, 0); }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `Element` is a type.
#define FARGPU_MEMSETS(linear, linearAsync, pitched, pitchedAsync, Element)                                          \
  CUresult linear(CUdeviceptr to, Element value, size_t count) { return pitched(to, 0, value, count, 1); }           \
  CUresult linearAsync(CUdeviceptr to, Element value, size_t count, CUstream stream) {                               \
    return pitchedAsync(to, 0, value, count, 1, stream);                                                             \
  }                                                                                                                  \
  CUresult pitched(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height) {                       \
    return fillOn(nullptr, {to, pitch, value, sizeof value, width, height}, true);                                   \
  }                                                                                                                  \
  CUresult pitchedAsync(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height, CUstream stream) { \
    return fillOn(stream, {to, pitch, value, sizeof value, width, height}, false);                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

FARGPU_MEMSETS(cuMemsetD8, cuMemsetD8Async, cuMemsetD2D8, cuMemsetD2D8Async, unsigned char)
FARGPU_MEMSETS(cuMemsetD16, cuMemsetD16Async, cuMemsetD2D16, cuMemsetD2D16Async, unsigned short)
FARGPU_MEMSETS(cuMemsetD32, cuMemsetD32Async, cuMemsetD2D32, cuMemsetD2D32Async, unsigned)

CUresult cuStreamBatchMemOp(CUstream handle, unsigned count, CUstreamBatchMemOpParams* steps, unsigned flags) {
  return enqueueOn(handle, [&](Driver&, const Stream& stream) {
    return valueCommand({stream.context->identity().context, count, steps, flags});
  });
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return runOne(stream, {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, address, {.value = value}, flags}});
}
CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return runOne(stream, {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_64, address, {.value64 = value}, flags}});
}
CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return runOne(stream, {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address, {.value = value}, flags}});
}
CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return runOne(stream, {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, address, {.value64 = value}, flags}});
}
