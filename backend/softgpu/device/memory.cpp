#include "backend/softgpu/device/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kPageBytes = 4096;
constexpr std::uint64_t kLargestAllocation = std::uint64_t{1} << 46;

std::uint64_t chargeFor(std::uint64_t bytes) { return alignUp(bytes, hardware::kAllocationAlignment); }
// An unused stretch follows each allocation, so that running off its end faults and does not reach a neighbour.
std::uint64_t spanFor(std::uint64_t bytes) { return chargeFor(bytes) + hardware::kAllocationAlignment; }

}  // namespace

Outcome<std::unique_ptr<Memory>> Memory::create(std::size_t devices, std::uint64_t bytesPerDevice) {
  constexpr std::uint64_t kLowestHint = std::uint64_t{1} << 45;
  constexpr std::uint64_t kHintStep = 2 << 20;
  const std::uint64_t hint = kLowestHint + std::random_device()() * kHintStep % kLowestHint;
  const std::uint64_t bytes = 4 * devices * bytesPerDevice;  // Room for the gaps and for fragmentation.
  void* start =
      mmap(reinterpret_cast<void*>(hint), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return Failure{CUDA_ERROR_OUT_OF_MEMORY,
                   Error::fromErrno("reserve device addresses").message + "; lower FARGPU_SOFT_MEMORY"};
  }
  return std::unique_ptr<Memory>(
      new Memory(std::vector<std::uint64_t>(devices, bytesPerDevice), reinterpret_cast<std::uint64_t>(start), bytes));
}

Outcome<std::shared_ptr<Allocation>> Memory::allocate(Allocation::Kind kind, Owner owner, std::uint64_t bytes) {
  FARGPU_TRY(require(bytes > 0));
  FARGPU_TRY(require(bytes <= kLargestAllocation, CUDA_ERROR_OUT_OF_MEMORY));
  const bool onHost = kind == Allocation::kPinnedHost;
  auto allocation = std::make_shared<Allocation>(Allocation{.kind = kind, .owner = owner, .bytes = bytes});
  allocation->data.reset(static_cast<std::byte*>(onHost ? std::aligned_alloc(kPageBytes, alignUp(bytes, kPageBytes))
                                                        : std::calloc(bytes, 1)));
  FARGPU_TRY(require(allocation->data != nullptr, CUDA_ERROR_OUT_OF_MEMORY));

  const std::lock_guard lock(mutex_);
  allocation->address = reinterpret_cast<std::uint64_t>(allocation->data.get());
  if (!onHost) {
    FARGPU_LET(address, takeAddresses(owner.device, bytes));
    allocation->address = address;
  }
  allocation->id = ++lastId_;
  return allocations_[allocation->address] = allocation;
}

// Takes the first gap that fits, so a freed address soon comes back, as it does on a GPU.
Outcome<std::uint64_t> Memory::takeAddresses(int device, std::uint64_t bytes) {
  const std::uint64_t span = spanFor(bytes);
  const auto gap = std::find_if(gaps_.begin(), gaps_.end(), [&](const auto& entry) { return entry.second >= span; });
  FARGPU_TRY(require(gap != gaps_.end() && chargeFor(bytes) <= available_[device], CUDA_ERROR_OUT_OF_MEMORY));
  const auto [start, length] = *gap;
  gaps_.erase(gap);
  if (length > span) gaps_[start + span] = length - span;
  available_[device] -= chargeFor(bytes);
  return start;
}

void Memory::returnAddresses(const Allocation& allocation) {
  if (allocation.kind == Allocation::kPinnedHost) return;
  available_[allocation.owner.device] += chargeFor(allocation.bytes);
  const auto mergeWithNext = [&](auto gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  };
  const auto gap = gaps_.emplace(allocation.address, spanFor(allocation.bytes)).first;
  mergeWithNext(gap);
  if (gap != gaps_.begin()) mergeWithNext(std::prev(gap));
}

void Memory::free(const Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  const auto entry = allocations_.find(allocation.address);
  if (entry == allocations_.end() || entry->second->id != allocation.id) return;
  returnAddresses(allocation);
  allocations_.erase(entry);
}

void Memory::freeAllOf(CUcontext context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(allocations_, [&](const auto& entry) {
    const bool owned = entry.second->owner.context == context;
    if (owned) returnAddresses(*entry.second);
    return owned;
  });
}

std::shared_ptr<Allocation> Memory::find(std::uint64_t address) const {
  const std::lock_guard lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& candidate = std::prev(after)->second;
  return address - candidate->address < candidate->bytes ? candidate : nullptr;
}

Outcome<std::shared_ptr<std::byte>> Memory::bytesAt(std::uint64_t address, std::uint64_t length) const {
  const std::shared_ptr<Allocation> allocation = find(address);
  FARGPU_TRY(require(allocation != nullptr && length <= allocation->address + allocation->bytes - address));
  return std::shared_ptr<std::byte>(allocation, allocation->data.get() + (address - allocation->address));
}

std::uint64_t Memory::available(int device) const {
  const std::lock_guard lock(mutex_);
  return available_[device];
}

}  // namespace fargpu::soft
