#include "backend/softgpu/device/shareable.h"

#include <fcntl.h>

#include "backend/softgpu/device/driver.h"

namespace fargpu::soft {

Outcome<ShareableFile> ShareableFile::create(Driver& driver, std::uint64_t bytes, CUdevice device) {
  FARGPU_LET(index, driver.physicalIndexOf(device));
  FARGPU_LET(file, memoryFile(bytes + sizeof index));
  FARGPU_TRY(require(pwrite(file.get(), &index, sizeof index, static_cast<off_t>(bytes)) == sizeof index,
                     CUDA_ERROR_OUT_OF_MEMORY));
  return ShareableFile{std::move(file), bytes, device};
}

Outcome<ShareableFile> ShareableFile::import(Driver& driver, void* handle, CUmemAllocationHandleType type) {
  FARGPU_TRY(require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED));
  Fd file(fcntl(static_cast<int>(reinterpret_cast<std::intptr_t>(handle)), F_DUPFD_CLOEXEC, 0));
  FARGPU_LET(size, sizeOfMemoryFile(file.get()));
  int index = 0;
  const std::uint64_t bytes = size - sizeof index;
  FARGPU_TRY(require(size % kHostPageBytes == sizeof index &&
                     pread(file.get(), &index, sizeof index, static_cast<off_t>(bytes)) == sizeof index));
  FARGPU_LET(device, driver.deviceWithIndex(index));
  return ShareableFile{std::move(file), bytes, device};
}

Outcome<> ShareableFile::exportTo(void* handle, CUmemAllocationHandleType type, unsigned long long flags) const {
  FARGPU_TRY(require(handle != nullptr && file && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0));
  const int copy = fcntl(file.get(), F_DUPFD_CLOEXEC, 0);
  FARGPU_TRY(require(copy >= 0, CUDA_ERROR_OPERATING_SYSTEM));
  *static_cast<int*>(handle) = copy;
  return Ok{};
}

}  // namespace fargpu::soft
