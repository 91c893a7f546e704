#include "driver-shim/core/address_space.h"

#include <unistd.h>

#include "transport/base/mapping.h"

namespace fargpu::shim {
namespace {

constexpr std::uint64_t kFirstWindow = 128 * kGiB;  // Above where NVIDIA's driver starts its own reservations.
constexpr unsigned kWindowsIn39Bits = 5;

std::size_t pageBytes() { return ::getpagesize(); }

bool remap(std::uint64_t address, std::size_t size, int protection, int flags) {
  return ::mmap(reinterpret_cast<void*>(address), size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags, -1,
                0) != MAP_FAILED;
}

}  // namespace

std::optional<std::uint64_t> AddressSpace::proposeWindow() {
  if (window_ != 0) ::munmap(reinterpret_cast<void*>(std::exchange(window_, 0)), kWindowBytes);
  while (proposals_ < kWindowsIn39Bits) {
    const std::uint64_t base = kFirstWindow + proposals_++ * kWindowBytes;
    if (!reserveAddresses(base, kWindowBytes)) continue;
    windowSpace_ = {};
    windowSpace_.give(base, kWindowBytes);
    return window_ = base;
  }
  return std::nullopt;
}

bool AddressSpace::reserve(std::uint64_t address, std::uint64_t size) {
  const std::uint64_t end = roundUp(address + size, pageBytes());
  for (std::uint64_t start = address / pageBytes() * pageBytes(); start < end;) {
    const auto next = reserved_.upper_bound(start);
    const auto previous = next == reserved_.begin() ? reserved_.end() : std::prev(next);
    if (previous != reserved_.end() && previous->second > start) {
      start = previous->second;
      continue;
    }
    const std::uint64_t gapEnd = next == reserved_.end() ? end : std::min(end, next->first);
    // Any other error means that the range lies beyond our address space, where nothing can clash.
    if (!reserveAddresses(start, gapEnd - start)) return errno != EEXIST;
    (previous != reserved_.end() && previous->second == start ? previous->second : reserved_[start]) = gapEnd;
    start = gapEnd;
  }
  return true;
}

void AddressSpace::add(std::uint64_t address, std::uint64_t size, Block block) {
  block.serial = ++serial_;
  blocks_.insert(address, size, block);
}

CuResult<void*> AddressSpace::allocatePinned(std::size_t size, Block block) {
  const std::size_t mapped = roundUp(size, pageBytes());
  const auto address = size <= kWindowBytes ? windowSpace_.take(mapped) : std::nullopt;
  if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
  ++pinnedBlocks_;
  if (!remap(*address, mapped, PROT_READ | PROT_WRITE, 0)) {
    releasePinned({*address, size, block});
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  void* data = reinterpret_cast<void*>(*address);
  ::madvise(data, mapped, MADV_HUGEPAGE);
  add(*address, size, block);
  return data;
}

void AddressSpace::releasePinned(const Range& range) {
  if (range.value.kind != Block::Kind::kPinned) return;
  --pinnedBlocks_;
  const std::size_t mapped = roundUp(range.size, pageBytes());
  if (remap(range.base, mapped, PROT_NONE, MAP_NORESERVE)) windowSpace_.give(range.base, mapped);
}

void AddressSpace::remove(const Range& range) {
  releasePinned(range);
  blocks_.erase(range.base);
}

void AddressSpace::removeOwnedBy(Id owner) {
  blocks_.eraseIf([&](const Range& range) {
    const bool owned = range.value.context == owner || range.value.module == owner;
    if (owned) releasePinned(range);
    return owned;
  });
}

const AddressSpace::Range* AddressSpace::findPinned(const void* address, std::size_t size) const {
  const Range* range = find(reinterpret_cast<std::uint64_t>(address), size);
  return range != nullptr && range->value.kind == Block::Kind::kPinned ? range : nullptr;
}

const AddressSpace::Range* AddressSpace::findDevice(CUdeviceptr address, std::size_t size) const {
  const Range* range = find(address, size);
  return range != nullptr && range->value.kind != Block::Kind::kPinned ? range : nullptr;
}

}  // namespace fargpu::shim
