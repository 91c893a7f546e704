#include "backend/softgpu/device/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kLargestAllocation = std::uint64_t{1} << 46;

std::uint64_t chargeFor(std::uint64_t bytes) { return alignUp(bytes, hardware::kAllocationAlignment); }
// An unused stretch follows each allocation, so that running off its end faults and does not reach a neighbour.
std::uint64_t spanFor(std::uint64_t bytes) { return chargeFor(bytes) + hardware::kAllocationAlignment; }

bool choosesItsAddress(const Allocation& allocation) {
  return allocation.onHost() || allocation.kind == Allocation::kMapped;
}

void dropAddresses(std::uint64_t address, std::uint64_t bytes) { munmap(reinterpret_cast<void*>(address), bytes); }

// Returns zero on failure. The range lies elsewhere if the hint is taken.
std::uint64_t claimAddressesNear(std::uint64_t hint, std::uint64_t bytes) {
  void* start =
      mmap(reinterpret_cast<void*>(hint), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? 0 : reinterpret_cast<std::uint64_t>(start);
}

Outcome<std::uint64_t> claimAddresses(std::uint64_t bytes, std::uint64_t alignment, std::uint64_t hint) {
  if (hint != 0 && hint % alignment == 0) {
    const std::uint64_t start = claimAddressesNear(hint, bytes);
    if (start == hint) return start;
    if (start != 0) dropAddresses(start, bytes);
  }
  constexpr std::uint64_t kLowestHint = std::uint64_t{1} << 45;
  const std::uint64_t random = kLowestHint + std::random_device()() * hardware::kMappingGranularity % kLowestHint;
  const std::uint64_t padded = claimAddressesNear(random, bytes + alignment);
  FARGPU_TRY(require(padded != 0, CUDA_ERROR_OUT_OF_MEMORY));
  const std::uint64_t start = alignUp(padded, alignment);
  if (start != padded) dropAddresses(padded, start - padded);
  dropAddresses(start + bytes, padded + alignment - start);
  return start;
}

bool someDeviceMay(const Allocation& allocation, CUmemAccess_flags need) {
  return allocation.kind != Allocation::kMapped ||
         std::ranges::any_of(*allocation.permissions, [&](const auto& flags) { return (flags & need) == need; });
}

}  // namespace

Outcome<> Charge::resize(std::uint64_t bytes) {
  std::uint64_t available = *available_;
  do {
    FARGPU_TRY(require(bytes <= available + bytes_, CUDA_ERROR_OUT_OF_MEMORY));
  } while (!available_->compare_exchange_weak(available, available + bytes_ - bytes));
  bytes_ = bytes;
  return Ok{};
}

Outcome<std::unique_ptr<Memory>> Memory::create(std::size_t devices, std::uint64_t bytesPerDevice) {
  // Room for the gaps, for fragmentation, and for the allocations of graphs that are not running.
  const std::uint64_t bytes = alignUp(4 * devices * bytesPerDevice, kHostPageBytes);
  const Outcome<std::uint64_t> start = claimAddresses(bytes, hardware::kMappingGranularity, 0);
  Outcome<std::unique_ptr<Arena>> arena = Arena::create(bytes);
  if (!start || !arena) {
    return Failure{CUDA_ERROR_OUT_OF_MEMORY,
                   Error::fromErrno("reserve device memory").message + "; lower FARGPU_SOFT_MEMORY"};
  }
  std::unique_ptr<Memory> memory(new Memory);
  memory->arena_ = std::move(*arena);
  std::fill_n(memory->available_.begin(), devices, bytesPerDevice);
  memory->firstAddress_ = *start;
  memory->addressCount_ = bytes;
  memory->addresses_.give(*start, bytes);
  return memory;
}

Outcome<Charge> Memory::charge(int device, std::uint64_t bytes) {
  Charge share(available_[device]);
  FARGPU_TRY(require(bytes <= kLargestAllocation, CUDA_ERROR_OUT_OF_MEMORY));
  FARGPU_TRY(share.resize(chargeFor(bytes)));
  return share;
}

Outcome<std::shared_ptr<Allocation>> Memory::allocate(Allocation::Kind kind, Owner owner, std::uint64_t bytes,
                                                      unsigned flags) {
  FARGPU_TRY(require(bytes > 0));
  const bool onHost = kind >= Allocation::kPinnedHost;
  FARGPU_LET(share, charge(owner.device, onHost ? 0 : bytes));
  FARGPU_LET(data, onHost ? hostPages(bytes) : arena_->take(bytes));
  auto allocation = std::make_shared<Allocation>(kind, owner, data, bytes);
  allocation->flags = flags;
  FARGPU_TRY(add(allocation, std::move(share)));
  return allocation;
}

Outcome<> Memory::add(const std::shared_ptr<Allocation>& allocation, Charge charge) {
  const std::lock_guard lock(mutex_);
  if (allocation->onHost()) allocation->address = reinterpret_cast<std::uint64_t>(allocation->data.get());
  if (!choosesItsAddress(*allocation)) {
    const std::optional<std::uint64_t> address = addresses_.take(spanFor(allocation->bytes));
    if (!address) return Failure{CUDA_ERROR_OUT_OF_MEMORY};
    allocation->address = *address;
  } else if (const Allocation* other = overlap(allocation->address, allocation->bytes)) {
    const bool twice = allocation->kind == Allocation::kRegisteredHost && other->kind == allocation->kind;
    return Failure{twice ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE};
  }
  FARGPU_TRY(require(allocation->kind != Allocation::kMapped || isReserved(allocation->address, allocation->bytes)));
  allocation->id = ++lastId_;
  allocations_.emplace(allocation->address, Entry{allocation, std::move(charge)});
  return Ok{};
}

const Allocation* Memory::overlap(std::uint64_t address, std::uint64_t bytes) const {
  const auto after = allocations_.lower_bound(address + bytes);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& last = *std::prev(after)->second.allocation;
  return last.address + last.bytes > address ? &last : nullptr;
}

bool Memory::isReserved(std::uint64_t address, std::uint64_t bytes) const {
  for (std::uint64_t covered = 0; covered < bytes;) {
    const auto* range = reservations_.find(address + covered);
    if (range == nullptr) return false;
    covered = range->base + range->size - address;
  }
  return true;
}

void Memory::returnAddresses(const Allocation& allocation) {
  if (!choosesItsAddress(allocation)) addresses_.give(allocation.address, spanFor(allocation.bytes));
}

void Memory::free(const Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  const auto entry = allocations_.find(allocation.address);
  if (entry == allocations_.end() || entry->second.allocation->id != allocation.id) return;
  returnAddresses(allocation);
  allocations_.erase(entry);
}

void Memory::freeAllOf(CUcontext context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(allocations_, [&](const auto& entry) {
    const bool owned = entry.second.allocation->owner.context == context;
    if (owned) returnAddresses(*entry.second.allocation);
    return owned;
  });
}

std::shared_ptr<Allocation> Memory::find(std::uint64_t address) const {
  const std::lock_guard lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& candidate = std::prev(after)->second.allocation;
  return address - candidate->address < candidate->bytes ? candidate : nullptr;
}

Outcome<MemoryView> Memory::view(std::uint64_t address, std::uint64_t bytes, CUmemAccess_flags need) const {
  MemoryView all;
  while (all.size() < bytes) {
    const std::shared_ptr<Allocation> found = find(address + all.size());
    FARGPU_TRY(require(found != nullptr && someDeviceMay(*found, need)));
    const std::uint64_t offset = address + all.size() - found->address;
    const std::uint64_t length = std::min(bytes - all.size(), found->bytes - offset);
    FARGPU_TRY(require(length == bytes || found->kind == Allocation::kMapped));
    all.append(SharedBytes(found->data, found->data.get() + offset), length);
  }
  return all;
}

Outcome<std::uint64_t> Memory::reserve(std::uint64_t bytes, std::uint64_t alignment, std::uint64_t hint) {
  FARGPU_TRY(require(bytes <= kLargestAllocation && alignment <= kLargestAllocation, CUDA_ERROR_OUT_OF_MEMORY));
  FARGPU_LET(start, claimAddresses(bytes, std::max(alignment, hardware::kMappingGranularity), hint));
  const std::lock_guard lock(mutex_);
  reservations_.insert(start, bytes, {});
  return start;
}

Outcome<> Memory::unreserve(std::uint64_t address, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto* range = reservations_.find(address);
  FARGPU_TRY(require(range != nullptr && range->base == address && range->size == bytes &&
                     overlap(address, bytes) == nullptr));
  reservations_.erase(address);
  dropAddresses(address, bytes);
  return Ok{};
}

bool Memory::isDeviceAddress(std::uint64_t address) const {
  const std::lock_guard lock(mutex_);
  return address - firstAddress_ < addressCount_ || isReserved(address, 1);
}

}  // namespace fargpu::soft
