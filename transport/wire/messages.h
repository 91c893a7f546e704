#pragma once

#include "transport/wire/codec.h"
#include "transport/wire/cuda_api.h"
#include "transport/wire/frame.h"
#include "transport/wire/messages.capnp.h"
#include "transport/wire/rows.h"

namespace fargpu::wire {

inline constexpr std::uint16_t kFirstMessage = 0x8000;

constexpr std::uint16_t callOf(Message message) { return kFirstMessage + static_cast<std::uint16_t>(message); }

inline constexpr std::size_t kMaxNameBytes = 128 * kKiB;
inline constexpr std::size_t kMaxArgumentBytes = 32 * kKiB;
inline constexpr std::size_t kMaxInputArrayBytes = 60 * kKiB;  // Three fit a request.
inline constexpr std::size_t kMaxOutputArrayBytes = 64 * kMiB;
inline constexpr std::size_t kMaxDeferredBytes = 8 * kMiB;  // For each request.
inline constexpr std::size_t kWindowGranule = 64 * kKiB;    // No page is larger, on either end.
inline constexpr std::size_t kManagedGranule = 2 * kMiB;
inline constexpr std::size_t kMaxLaunchAttributes = 64;
inline constexpr std::size_t kMaxFoundAhead = 4096;
inline constexpr std::size_t kMaxJitOptions = 64;
inline constexpr std::size_t kMaxJitLogBytes = 64 * kKiB;

// The program's settings that the GPU host's driver is given. None names a file.
inline constexpr std::array kDriverVariables = {"CUDA_DEVICE_MAX_CONNECTIONS",
                                                "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
                                                "CUDA_SCALE_LAUNCH_QUEUES",
                                                "CUDA_MODULE_LOADING",
                                                "CUDA_MODULE_DATA_LOADING",
                                                "CUDA_FORCE_PTX_JIT",
                                                "CUDA_DISABLE_PTX_JIT",
                                                "CUDA_FORCE_JIT",
                                                "CUDA_DISABLE_JIT",
                                                "CUDA_CACHE_DISABLE",
                                                "CUDA_GRAPHS_USE_NODE_PRIORITY",
                                                "CUDA_DEVICE_ORDER"};

// A Launch with no attributes, as nearly all are. It crosses as it lies, since Cap'n Proto would be a third of its
// cost.
struct PlainLaunch {
  Id function = 0;
  std::array<std::uint32_t, 3> grid{}, block{};
  std::uint32_t sharedBytes : 31 = 0;
  std::uint32_t asBuffer : 1 = 0;
};
static_assert(sizeof(PlainLaunch) == 32);

// Of a pointer parameter. One with no values to point to may always be null.
enum class Presence : std::uint8_t { kRequired, kOptional };

template <typename T>
CUresult checkRoom(bool present, std::size_t count, Presence presence, std::size_t limit = kMaxOutputArrayBytes) {
  const bool valid = present ? count <= limit / kSizeOf<T> : count == 0 || presence == Presence::kOptional;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

inline void write(Rectangle::Builder out, const Rows& rows) {
  out.setAddress(rows.address);
  out.setWidth(rows.width);
  out.setCount(rows.count);
  out.setPitch(rows.pitch);
  out.setArray(rows.array);
  out.setSlice(rows.slice);
}

inline Rows read(Rectangle::Reader in) {
  return {in.getAddress(), in.getWidth(), in.getCount(), in.getPitch(), in.getArray(), in.getSlice()};
}

}  // namespace fargpu::wire
