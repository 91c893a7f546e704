#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

enum class Return : std::uint8_t {
  kWhenQueued,  // As CUDA's Async copies do.
  kWhenDone,
};

// Each checks the device range first.
CUresult upload(Call& call, const Ref<Stream>& stream, CUdeviceptr to, Bytes from, Return when);
CUresult download(Call& call, const Ref<Stream>& stream, MutableBytes to, CUdeviceptr from, Return when);
CUresult copyOnDevice(Call& call, const Ref<Stream>& stream, CUdeviceptr to, CUdeviceptr from, std::size_t size);

// Waits until no earlier download can write into `range`.
CUresult awaitDownloadsInto(Call& call, Bytes range);

}  // namespace fargpu::shim
