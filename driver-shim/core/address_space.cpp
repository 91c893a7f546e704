#include "driver-shim/core/address_space.h"

#include <unistd.h>

#include "transport/base/mapping.h"
#include "transport/wire/messages.h"

namespace fargpu::shim {
namespace {

constexpr std::uint64_t kFirstWindow = 128 * kGiB;  // Above where NVIDIA's driver starts its own reservations.
constexpr unsigned kWindowsIn39Bits = 5;
constexpr std::uint64_t kAliasAlignment = 4 * kKiB;

std::size_t pageBytes() { return ::getpagesize(); }

}  // namespace

void AddressSpace::releaseWindow() {
  if (window_ != 0) ::munmap(reinterpret_cast<void*>(std::exchange(window_, 0)), kWindowBytes);
}

std::optional<std::uint64_t> AddressSpace::proposeWindow() {
  releaseWindow();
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
  if (block.pinned()) ++pinnedBlocks_;
  blocks_.insert(address, size, std::move(block));
}

void AddressSpace::reserveAndAdd(std::uint64_t address, std::uint64_t size, Block block) {
  block.clashes = !reserve(address, size);
  add(address, size, std::move(block));
}

CuResult<std::uint64_t> AddressSpace::takeFromWindow(std::size_t size, bool backed, std::size_t alignment) {
  if (size > kWindowBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::size_t taken = roundUp(size, wire::kWindowGranule);
  const auto take = [&] {
    return alignment != 0 ? windowSpace_.takeAligned(taken, alignment) : windowSpace_.take(taken);
  };
  std::optional<std::uint64_t> address = take();
  if (!address) {
    windowSpace_.takeOver(retired_);
    address = take();
  }
  if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
  if (!backed) return *address;
  if (!remap(*address, taken, PROT_READ | PROT_WRITE)) {
    giveToWindow(*address, size);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (taken >= 2 * kMiB) ::madvise(reinterpret_cast<void*>(*address), taken, MADV_HUGEPAGE);
  return *address;
}

CuResult<std::uint64_t> AddressSpace::takeAlias(std::uint64_t host, std::size_t size) {
  const std::uint64_t skew = host % kAliasAlignment;
  FARGPU_LET(address, takeFromWindow(std::min(size, kWindowBytes + 1) + skew, false));
  return address + skew;
}

void AddressSpace::giveToWindow(std::uint64_t address, std::size_t size) {
  const std::uint64_t skew = address % wire::kWindowGranule, taken = roundUp(size + skew, wire::kWindowGranule);
  if (remap(address - skew, taken, PROT_NONE)) retired_.give(address - skew, taken);
}

void AddressSpace::releasePinned(const Range& range) {
  if (!range.value.pinned()) return;
  --pinnedBlocks_;
  if (range.value.kind != Block::Kind::kRegistered) giveToWindow(range.base, range.size);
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
  const Range* range = blocks_.find(reinterpret_cast<std::uint64_t>(address), size);
  return range != nullptr && range->value.pinned() ? range : nullptr;
}

const AddressSpace::Range* AddressSpace::findWhole(std::uint64_t address, std::size_t size) const {
  return blocks_.findAcross(address, size, [](const Block& a, const Block& b) {
    return a.kind == b.kind && (a.kind == Block::Kind::kMapped || a.kind == Block::Kind::kGraph);
  });
}

void AddressSpace::findUnexposed(Bytes words, std::vector<std::uint64_t>& found) const {
  if (!hasPinned()) return;
  for (std::size_t at = 0; at + sizeof(std::uint64_t) <= words.size(); at += sizeof(std::uint64_t)) {
    const auto word = loadAt<std::uint64_t>(&words[at]);
    if (!inWindow(word)) [[likely]]
      continue;
    for (const std::uint64_t address : {word, word - 1}) {  // It may point just past the end.
      const Range* range = blocks_.find(address);
      if (range == nullptr) continue;
      if (range->value.pinned() && !range->value.exposed && (found.empty() || found.back() != range->base))
        found.push_back(range->base);
      break;
    }
  }
}

std::uint64_t AddressSpace::across(std::uint64_t address, Block::Kind from) const {
  const Range* range = blocks_.find(address);
  return range != nullptr && range->value.kind == from ? range->value.counterpart + (address - range->base) : address;
}

bool isMapped(std::uint64_t address, std::size_t size) {
  const std::uint64_t skew = address % pageBytes();
  return size <= SIZE_MAX - skew && ::msync(reinterpret_cast<void*>(address - skew), size + skew, MS_ASYNC) == 0;
}

}  // namespace fargpu::shim
