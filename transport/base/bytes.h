#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

namespace fargpu {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;
using Clock = std::chrono::steady_clock;

inline constexpr std::size_t kKiB = 1024, kMiB = 1024 * kKiB, kGiB = 1024 * kMiB;

constexpr std::size_t roundUp(std::size_t value, std::size_t step) { return (value + step - 1) / step * step; }

inline timespec toTimespec(Clock::duration duration) {
  const auto nanoseconds = std::max<std::int64_t>(std::chrono::nanoseconds(duration).count(), 0);
  return {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

inline Bytes bytesAt(const void* data, std::size_t size) { return {static_cast<const std::byte*>(data), size}; }

// sizeof, where the type may well be a handle, which is a pointer.
template <typename T>
inline constexpr std::size_t kSizeOf = sizeof(std::array<T, 1>);

template <typename T>
  requires std::is_trivially_copyable_v<T>
Bytes bytesOf(const T& value) {
  return bytesAt(&value, kSizeOf<T>);
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
MutableBytes mutableBytesOf(T& value) {
  return {reinterpret_cast<std::byte*>(&value), sizeof value};
}

// Reads a value that may be unaligned, or in memory that someone else can change.
template <typename T>
T loadAt(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

inline void copyBytes(void* to, Bytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

}  // namespace fargpu
