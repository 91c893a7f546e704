#pragma once

#include <cstdint>

#include "driver-shim/ioctl/fargpu/ioctl.h"
#include "transport/base/bytes.h"

// What the node's daemon and an agent say to each other. An agent is the process that runs one descriptor's ioctls.
// The bytes that an ioctl points to pass through a window of shared memory, one piece for each Order.
namespace fargpu::agent {

// An agent is started with these.
inline constexpr int kOrdersFd = 3, kWindowFd = 4, kDoorFd = 5;
inline constexpr std::size_t kWindowBytes = 4 * kMiB;

// How every struct starts. Only those that point to the caller's memory have the last two fields.
struct Prefix {
  std::uint32_t version, flags;
  std::uint64_t pointer, size;
};

union Arguments {
  fargpu_query query;  // The largest is first, so that `{}` zeroes all.
  Prefix prefix;
  fargpu_select select;
  fargpu_alloc alloc;
  fargpu_free free;
  fargpu_copy copy;
  fargpu_load load;
  fargpu_unload unload;
  fargpu_kernel kernel;
  fargpu_launch launch;
};
static_assert(sizeof(Arguments) == sizeof(fargpu_query));
static_assert(sizeof(Arguments) <= _IOC_SIZEMASK, "a larger struct would arrive as no bytes");

template <typename... Structs>
inline constexpr bool kUnpadded = (std::has_unique_object_representations_v<Structs> && ...);
static_assert(kUnpadded<fargpu_query, fargpu_select, fargpu_alloc, fargpu_free, fargpu_copy, fargpu_load, fargpu_unload,
                        fargpu_kernel, fargpu_launch, fargpu_sync>);

// Not an ioctl: from now on, say unasked when launches finish.
inline constexpr unsigned kWatch = 0;

struct Order {
  std::uint64_t command = kWatch;
  std::uint64_t offset = 0, size = 0;  // The piece that the window holds, or is to hold.
  Arguments arguments{};
};

struct Progress {
  std::uint64_t launched = 0, finished = 0;
  std::int64_t failure = 0;  // The errno of a launch that failed, for good.
};

struct Answer {
  std::uint32_t unasked = 0;  // If so, it holds only progress.
  std::int32_t error = 0;
  Progress progress;
  Arguments arguments{};
};

}  // namespace fargpu::agent
