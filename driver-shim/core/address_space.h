#pragma once

#include "driver-shim/core/objects.h"
#include "transport/base/range_map.h"

namespace fargpu::shim {

// What the program has said of part of a managed block. These are only hints, which it may read back.
struct Advice {
  bool readMostly = false;
  CUmemLocation preferred{}, prefetched{};
  std::uint64_t accessedBy = 0;  // A bit for each device.
  bool accessedByHost = false;
};

struct Block {
  enum class Kind : std::uint8_t {
    kDevice,
    kGlobal,
    kPooled,
    kGraph,     // Of an allocation node, which has these addresses at every launch.
    kMapped,    // By cuMemMap.
    kImported,  // From another process.
    kManaged,   // From here on, the program can touch it.
    kPinned,
    kRegistered,
    kAlias,  // The addresses by which the device knows a registered block.
  };

  Kind kind = Kind::kDevice;
  Id context = 0;
  Id module = 0;  // That a variable belongs to.
  Id pool = 0;
  CUdevice device = 0;
  unsigned flags = 0;
  std::uint64_t counterpart = 0;  // The start of a registered block's alias, and the reverse.
  bool clashes = false;           // The program has memory of its own at these addresses.
  bool exposed = false;           // Kernels may use it, or it is known that they cannot.
  bool readOnly = false;
  bool syncsOperations = false;
  unsigned long long serial = 0;
  Ref<RangeMap<Advice>> advice;

  bool onHost() const { return kind >= Kind::kManaged; }
  bool pinned() const { return kind >= Kind::kPinned; }
};

// Says what an address is. Device addresses are the GPU's own, and are kept free of host memory here so that each
// address means one thing. Pinned and managed blocks come from a window that the worker keeps free in turn.
class AddressSpace {
 public:
  using Range = RangeMap<Block>::Range;
  static constexpr std::size_t kWindowBytes = 64 * kGiB;

  AddressSpace() = default;
  AddressSpace(const AddressSpace&) = delete;
  ~AddressSpace() { releaseWindow(); }

  // Reserves the next candidate for the window, releasing the last. Empty when none is left.
  std::optional<std::uint64_t> proposeWindow();
  bool inWindow(std::uint64_t address) const { return address - window_ < kWindowBytes; }

  // Addresses in the window, with zeroed memory behind them if `backed`.
  CuResult<std::uint64_t> takeFromWindow(std::size_t size, bool backed, std::size_t alignment = 0);
  void giveToWindow(std::uint64_t address, std::size_t size);

  // Addresses in the window for memory that lies at `host`, and aligned as it is. giveToWindow() takes them back.
  CuResult<std::uint64_t> takeAlias(std::uint64_t host, std::size_t size);

  // False if the program already has something there.
  bool reserve(std::uint64_t address, std::uint64_t size);
  void add(std::uint64_t address, std::uint64_t size, Block block);

  // For addresses that the driver will not choose again, so a clash must be lived with.
  void reserveAndAdd(std::uint64_t address, std::uint64_t size, Block block);

  bool hasPinned() const { return pinnedBlocks_ > 0; }

  // Adds to `found` each pinned block that one of the aligned words points into, and that kernels cannot yet reach.
  void findUnexposed(Bytes words, std::vector<std::uint64_t>& found) const;

  void remove(const Range& range);
  void clear(std::uint64_t address, std::uint64_t size) { blocks_.clear(address, size); }

  // Removes the blocks of a context, or the globals of a module.
  void removeOwnedBy(Id owner);

  Range* find(std::uint64_t address, std::uint64_t size = 1) { return blocks_.find(address, size); }
  bool overlaps(std::uint64_t address, std::uint64_t size) const { return blocks_.overlaps(address, size); }
  const Range* findPinned(const void* address, std::size_t size = 1) const;

  // The first of the blocks that together hold the bytes. Only mappings may be crossed.
  const Range* findWhole(std::uint64_t address, std::size_t size) const;

  // The same byte as the program knows it, and as the device does.
  std::uint64_t hostAddressOf(std::uint64_t address) const { return across(address, Block::Kind::kAlias); }
  std::uint64_t deviceAddressOf(std::uint64_t address) const { return across(address, Block::Kind::kRegistered); }

 private:
  void releaseWindow();
  void releasePinned(const Range& range);
  std::uint64_t across(std::uint64_t address, Block::Kind from) const;

  RangeMap<Block> blocks_;
  std::map<std::uint64_t, std::uint64_t> reserved_;  // Start to end. Kept, as the driver reuses addresses.
  RangeAllocator windowSpace_;
  // Reused last. A pointer to a new block must differ from one to an old block, or storing it would change nothing.
  RangeAllocator retired_;
  std::uint64_t window_ = 0;
  unsigned proposals_ = 0;
  std::size_t pinnedBlocks_ = 0;
  unsigned long long serial_ = 0;
};

// Whether the program's address space has all of these bytes.
bool isMapped(std::uint64_t address, std::size_t size);

}  // namespace fargpu::shim
