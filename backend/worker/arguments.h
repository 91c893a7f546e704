#pragma once

#include "backend/worker/job.h"

namespace fargpu::worker {

// A kernel's argument bytes, offered to the driver the way that the program passed them.
class Arguments {
 public:
  struct Kernel {
    wire::ObjectKind kind;
    void* handle;
  };

  Arguments() = default;
  Arguments(const Arguments&) = delete;

  // `bytes` must outlive the call to the driver.
  CuResult<Kernel> bind(Job& job, wire::Id function, Bytes bytes, bool asBuffer) {
    const std::lock_guard lock(job.session().mutex);
    const Object* kernel = job.session().objects.find(function);
    if (kernel == nullptr || !wire::accepts<CUfunction>(kernel->kind)) return CUDA_ERROR_INVALID_HANDLE;
    if (bytes.size() > wire::kMaxArgumentBytes || (!asBuffer && bytes.size() < kernel->layout->bytes))
      return CUDA_ERROR_INVALID_VALUE;
    auto* start = const_cast<std::byte*>(bytes.data());
    size_ = bytes.size();
    asBuffer_ = asBuffer;
    pointers_.clear();
    if (asBuffer) {
      pointers_ = {CU_LAUNCH_PARAM_BUFFER_POINTER, start, CU_LAUNCH_PARAM_BUFFER_SIZE, &size_, CU_LAUNCH_PARAM_END};
    } else {
      for (const std::uint32_t offset : kernel->layout->offsets) pointers_.push_back(start + offset);
    }
    return Kernel{kernel->kind, kernel->handle};
  }

  void** parameters() { return asBuffer_ || pointers_.empty() ? nullptr : pointers_.data(); }
  void** extra() { return asBuffer_ ? pointers_.data() : nullptr; }

 private:
  std::vector<void*> pointers_;
  std::size_t size_ = 0;
  bool asBuffer_ = false;
};

}  // namespace fargpu::worker
