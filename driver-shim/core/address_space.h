#pragma once

#include "driver-shim/core/objects.h"
#include "transport/base/range_map.h"

namespace fargpu::shim {

struct Block {
  enum class Kind : std::uint8_t { kDevice, kGlobal, kPinned };

  Kind kind = Kind::kDevice;
  Id context = 0;
  Id module = 0;  // That a global belongs to.
  CUdevice device = 0;
  unsigned flags = 0;
  bool clashes = false;  // The program has memory of its own at these addresses.
  unsigned long long serial = 0;
};

// Says what an address is. Device addresses are the GPU's own, and are kept free of host memory here so that each
// address means one thing. Pinned blocks come from a window that the worker keeps free in turn.
class AddressSpace {
 public:
  using Range = RangeMap<Block>::Range;
  static constexpr std::size_t kWindowBytes = 64 * kGiB;

  // Reserves the next candidate for the window, releasing the last. Empty when none is left.
  std::optional<std::uint64_t> proposeWindow();

  // False if the program already has something there.
  bool reserve(std::uint64_t address, std::uint64_t size);
  void add(std::uint64_t address, std::uint64_t size, Block block);

  CuResult<void*> allocatePinned(std::size_t size, Block block);

  bool hasPinned() const { return pinnedBlocks_ > 0; }

  void remove(const Range& range);

  // Removes the blocks of a context, or the globals of a module.
  void removeOwnedBy(Id owner);

  const Range* find(std::uint64_t address, std::uint64_t size = 1) const { return blocks_.find(address, size); }
  const Range* findPinned(const void* address, std::size_t size = 1) const;
  const Range* findDevice(CUdeviceptr address, std::size_t size) const;

 private:
  void releasePinned(const Range& range);

  RangeMap<Block> blocks_;
  std::map<std::uint64_t, std::uint64_t> reserved_;  // Start to end. Kept, as the driver reuses addresses.
  RangeAllocator windowSpace_;
  std::uint64_t window_ = 0;
  unsigned proposals_ = 0;
  std::size_t pinnedBlocks_ = 0;
  unsigned long long serial_ = 0;
};

}  // namespace fargpu::shim
