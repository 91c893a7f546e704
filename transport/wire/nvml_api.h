#pragma once

// Every entry point under its exported name, old versions included.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <cstdint>
#include <span>

// NVML's queries are so alike that one message carries them all. These generated descriptions tell both ends how.
namespace fargpu::wire {

struct NvmlParameter {
  enum Kind : std::uint8_t {
    kNumber,
    kDevice,
    kDeviceOut,
    kText,
    kValue,      // Points to `size` bytes of plain data.
    kVersioned,  // The same, but the first word gives the size of the caller's own version.
    kArray,      // Of elements of `size` bytes. The parameter `count` says how many, or points to that.
  };

  Kind kind = kNumber;
  std::uint32_t size = 0;
  bool input = false;  // Whether NVML reads what it points to. It may always write there.
  std::uint8_t count = 0;
};

inline constexpr std::size_t kMaxNvmlParameters = 6;
inline constexpr std::size_t kMaxNvmlBytes = 32768;  // For each parameter. A larger array is used only this far.

struct NvmlFunction {
  const char* name;
  bool forwarded;
  std::span<const NvmlParameter> parameters;
};

// Indexed by id.
std::span<const NvmlFunction> nvmlCatalog();

// Null for a code that NVML does not define.
const char* nvmlResultName(int code);

constexpr std::uint32_t sizeInVersion(std::uint32_t version) { return version & 0xffffff; }

}  // namespace fargpu::wire
