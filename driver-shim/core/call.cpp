#include "driver-shim/core/call.h"

#include "api/entries.h"
#include "transport/base/log.h"

namespace fargpu::shim {

CUresult Call::admit() const {
  return entry_.beforeInit || process_.initialized == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

Ref<Context> Call::currentContext() const {
  return thread_.contexts.empty() ? nullptr : client().find<CUcontext>(thread_.contexts.back());
}

CuResult<Ref<Context>> Call::openContext(CUcontext handle) const {
  Ref<Context> context = handle != nullptr ? client().find<CUcontext>(idOf(handle)) : currentContext();
  if (context && context->open()) return context;
  const bool wasCurrent = handle == nullptr && !thread_.contexts.empty();
  return wasCurrent ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
}

CuResult<Ref<Context>> Call::context(CUcontext handle) const {
  CuResult<Ref<Context>> context = openContext(handle);
  if (context && (*context)->sticky != CUDA_SUCCESS) return (*context)->sticky;
  return context;
}

CuResult<Ref<Stream>> Call::stream(CUstream handle) {
  if (handle == nullptr) handle = entry_.perThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    CuResult<Ref<Stream>> stream = find(handle);
    if (stream && (*stream)->context->sticky != CUDA_SUCCESS) return (*stream)->context->sticky;
    return stream;
  }
  FARGPU_LET(current, context());
  if (handle == CU_STREAM_LEGACY) return current->legacyStream;

  // A thread's own stream behaves as any blocking stream, so the worker need not know of threads.
  Id& own = thread_.defaultStreams[current->id];
  if (!client().find<CUstream>(own)) {
    FARGPU_CHECK(front::cuStreamCreate(*this, &handle, CU_STREAM_DEFAULT));
    own = idOf(handle);
  }
  return find(handleOf<CUstream>(own));
}

// The worker's captures are all relaxed, since its threads are not the program's. So the modes are enforced here.
CUresult Call::refuseDuringCapture() {
  CUresult result = CUDA_SUCCESS;
  for (const Ref<Capture>& capture : std::vector(client().captures)) {
    const bool forbids = capture->thread == &thread_ ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                                     : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                                           thread_.captureMode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!forbids || thread_.captureMode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    remote::cuStreamQuery(*this, handleOf<CUstream>(capture->origin));  // Illegal too, so the driver invalidates it.
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

void copyText(char* place, int room, std::string_view text) { place[text.copy(place, room - 1)] = '\0'; }

CUresult checkName(const char* name) {
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (::strnlen(name, wire::kMaxNameBytes) < wire::kMaxNameBytes) return CUDA_SUCCESS;
  return unsupported("a name of 128 KiB or more", "shorten it");
}

CUresult unsupported(std::string_view what, std::string_view why) {
  static auto& said = *new std::unordered_set<std::string>;  // Guarded by the process's lock.
  if (said.emplace(what).second) log("{} is not supported: {}", what, why);
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace fargpu::shim
