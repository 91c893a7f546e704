#pragma once

#include "backend/softgpu/work/command.h"

namespace fargpu::soft {

// A copy whose memory has been looked up. Every kind of copy is first put as a CUDA_MEMCPY3D.
struct Transfer {
  enum class Place : std::uint8_t { kPageable, kHost, kDevice };
  struct Side {
    MemoryView bytes;  // From the first byte copied to the last.
    std::size_t rowPitch;
    std::size_t slicePitch;
    Place place;
  };

  static bool isEmpty(const CUDA_MEMCPY3D& copy) {
    return copy.WidthInBytes == 0 || copy.Height == 0 || copy.Depth == 0;
  }
  static Outcome<Transfer> of(Driver& driver, const CUDA_MEMCPY3D& copy);
  Outcome<> operator()() const;

  Side from;
  Side to;
  CUextent3D extent;
};

Outcome<SharedCommand> copyCommand(Driver& driver, const CUDA_MEMCPY_NODE_PARAMS& params);

}  // namespace fargpu::soft
