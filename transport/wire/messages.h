#pragma once

#include <optional>

#include "transport/wire/codec.h"
#include "transport/wire/frame.h"
#include "transport/wire/messages.capnp.h"

namespace fargpu::wire {

inline constexpr std::uint16_t kFirstMessage = 0x8000;

constexpr std::uint16_t callOf(Message message) { return kFirstMessage + static_cast<std::uint16_t>(message); }

inline constexpr std::size_t kMaxNameBytes = 128 * kKiB;
inline constexpr std::size_t kMaxArgumentBytes = 32 * kKiB;
inline constexpr std::size_t kMaxLaunchAttributes = 64;
inline constexpr std::size_t kMaxJitOptions = 64;
inline constexpr std::size_t kMaxJitLogBytes = 64 * kKiB;

// How many bytes a Fill spans. Empty if it is misaligned, its rows overlap, or the sum overflows.
inline std::optional<std::uint64_t> extentOfFill(std::uint64_t address, std::uint64_t pitch, std::uint64_t elementSize,
                                                 std::uint64_t width, std::uint64_t rows) {
  std::uint64_t row = 0, extent = 0;
  if (rows == 0 || address % elementSize != 0 || __builtin_mul_overflow(width, elementSize, &row) ||
      (rows > 1 && (pitch < row || pitch % elementSize != 0)) || __builtin_mul_overflow(rows - 1, pitch, &extent) ||
      __builtin_add_overflow(extent, row, &extent)) {
    return std::nullopt;
  }
  return extent;
}

}  // namespace fargpu::wire
