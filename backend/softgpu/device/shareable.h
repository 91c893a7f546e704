#pragma once

#include "backend/softgpu/device/storage.h"

// Physical memory and pools go to another process as files. Such a file holds any bytes, then its device's identity.
namespace fargpu::soft {

class Driver;

struct ShareableFile {
  Fd file;
  std::uint64_t bytes = 0;
  CUdevice device = 0;

  static Outcome<ShareableFile> create(Driver& driver, std::uint64_t bytes, CUdevice device);
  // `handle` is a descriptor, which stays the program's.
  static Outcome<ShareableFile> import(Driver& driver, void* handle, CUmemAllocationHandleType type);
  // Gives the program a descriptor of its own.
  Outcome<> exportTo(void* handle, CUmemAllocationHandleType type, unsigned long long flags) const;
};

}  // namespace fargpu::soft
