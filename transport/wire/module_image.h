#pragma once

#include <cstdint>
#include <optional>

#include "transport/base/bytes.h"

namespace fargpu::wire {

// What nvcc registers for each translation unit.
struct FatbinWrapper {
  static constexpr std::uint32_t kMagic = 0x466243b1;
  static constexpr std::uint32_t kLinked = 2;  // The version whose `inputs` is a null-ended list of pre-link fatbins.

  std::uint32_t magic = kMagic;
  std::uint32_t version = kLinked;
  const void* image = nullptr;
  const void* const* inputs = nullptr;
};

// The length of the fatbin, cubin or PTX text at `image`, since CUDA's load calls give none. Empty if it would pass
// `limit`, and for a wrapper, whose pointers must be followed first.
std::optional<std::size_t> measureImage(const void* image, std::size_t limit);

bool isWrapper(const void* image, std::size_t limit);

}  // namespace fargpu::wire
