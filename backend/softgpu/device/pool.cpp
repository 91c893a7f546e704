#include "backend/softgpu/device/pool.h"

#include <algorithm>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {

std::shared_ptr<PoolBlock> PoolBlock::at(const Memory& memory, CUdeviceptr address) {
  const std::shared_ptr<Allocation> found = memory.find(address);
  if (found == nullptr || found->kind != Allocation::kPooled || found->address != address) return nullptr;
  return static_cast<std::weak_ptr<PoolBlock>*>(found->detail.get())->lock();
}

Work PoolBlock::setPresent(std::shared_ptr<PoolBlock> block, bool present) {
  return [block = std::move(block), present] {
    block->allocation->present = present;
    return Ok{};
  };
}

Pool::Pool(Memory& memory, const CUmemPoolProps& itsProperties)
    : properties(itsProperties), memory_(memory), reserved_(std::move(*memory.charge(properties.location.id, 0))) {
  (*permissions)[properties.location.id] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

Outcome<Pool::Block> Pool::makeBlock(std::uint64_t bytes, std::shared_ptr<Permissions> access) {
  FARGPU_TRY(require(bytes > 0 && !imported));
  FARGPU_LET(data, memory_.arena().take(bytes));
  const auto allocation =
      std::make_shared<Allocation>(Allocation::kPooled, Owner{nullptr, properties.location.id}, data, bytes);
  const Block block = std::make_shared<PoolBlock>(memory_, shared_from_this(), allocation);
  allocation->flags = properties.handleTypes;
  allocation->permissions = std::move(access);
  allocation->pool = handle;
  allocation->detail = std::make_shared<std::weak_ptr<PoolBlock>>(block);
  FARGPU_TRY(memory_.add(allocation));
  return block;
}

// A block that the same stream has freed is used again at once. Other frees are waited for only if memory runs out.
Outcome<CUdeviceptr> Pool::allocate(std::uint64_t bytes, const Stream& stream) {
  if (const Block block = takePending(bytes, stream); block != nullptr && claim(block)) {
    stream.submit(PoolBlock::setPresent(block, true));
    return CUdeviceptr{block->allocation->address};
  }
  FARGPU_LET(block, makeBlock(bytes, permissions));
  for (Marker awaited = firstPending();; awaited = firstPending()) {
    const Outcome<> claimed = claim(block);
    if (claimed) return CUdeviceptr{block->allocation->address};
    if (awaited.queue == nullptr) return claimed.error();
    awaited.wait();
  }
}

Outcome<> Pool::free(const Block& block, const Stream& stream) {
  FARGPU_TRY(release(block));
  Marker done = stream.submit(PoolBlock::setPresent(block, false));
  const std::lock_guard lock(mutex_);
  if (handle != nullptr) pending_.push_back({block, block->allocation->bytes, std::move(done)});
  return Ok{};
}

Pool::Block Pool::takePending(std::uint64_t bytes, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(pending_, [&](const PendingFree& pending) {
    return pending.bytes == bytes && pending.done.queue == stream.queue && !pending.done.reached();
  });
  if (found == pending_.end()) return nullptr;
  Block block = found->block.lock();
  pending_.erase(found);
  return block;
}

Marker Pool::firstPending() {
  const std::lock_guard lock(mutex_);
  return pending_.empty() ? Marker{} : pending_.front().done;
}

std::uint64_t Pool::neededWith(std::uint64_t more) {
  std::erase_if(pending_, [](const PendingFree& pending) { return pending.done.reached(); });
  std::uint64_t needed = figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT) + more;
  for (const PendingFree& pending : pending_) needed += pending.bytes;
  return alignUp(needed, hardware::kMappingGranularity);
}

Outcome<> Pool::reserve(std::uint64_t bytes) {
  FARGPU_TRY(reserved_.resize(bytes));
  figure(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) = bytes;
  figure(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) = std::max(figure(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), bytes);
  return Ok{};
}

Outcome<> Pool::claim(const Block& block) {
  const std::lock_guard lock(mutex_);
  FARGPU_TRY(require(!claimed_.contains(block)));
  const std::uint64_t needed = neededWith(block->allocation->bytes);
  FARGPU_TRY(require(properties.maxSize == 0 || needed - hardware::kMappingGranularity < properties.maxSize,
                     CUDA_ERROR_OUT_OF_MEMORY));
  FARGPU_TRY(reserve(std::max(needed, reserved_.bytes())));
  claimed_.insert(block);
  const std::uint64_t used = figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT) += block->allocation->bytes;
  figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH) = std::max(figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH), used);
  return Ok{};
}

Outcome<> Pool::release(const Block& block) {
  const std::lock_guard lock(mutex_);
  FARGPU_TRY(require(claimed_.erase(block) != 0));
  figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT) -= block->allocation->bytes;
  return Ok{};
}

bool Pool::hasClaimed(const Block& block) {
  const std::lock_guard lock(mutex_);
  return claimed_.contains(block);
}

Outcome<> Pool::reserveMore(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  return reserve(std::max(neededWith(bytes), reserved_.bytes()));
}

void Pool::trimTo(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes >= reserved_.bytes()) return;
  const std::uint64_t kept = std::max(neededWith(0), alignUp(bytes, hardware::kMappingGranularity));
  static_cast<void>(reserve(std::min(kept, reserved_.bytes())));  // Shrinking cannot fail.
}

Outcome<std::uint64_t> Pool::attribute(CUmemPool_attribute which) {
  FARGPU_TRY(require(which > 0 && which < figures_.size()));
  const std::lock_guard lock(mutex_);
  return figure(which);
}

Outcome<> Pool::setAttribute(CUmemPool_attribute which, std::uint64_t value) {
  const std::lock_guard lock(mutex_);
  if (which == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || which == CU_MEMPOOL_ATTR_USED_MEM_HIGH) {
    FARGPU_TRY(require(value == 0));
    figure(which) = figures_[which - 1];  // Each follows its current figure.
  } else {
    FARGPU_TRY(require(which > 0 && which <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
    figure(which) = value;
  }
  return Ok{};
}

Pools::Pools(Memory& memory, Handles& handles, std::size_t devices) : handles_(handles), devices_(devices) {
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  for (OfDevice& device : devices_) {
    device.standard = std::make_shared<Pool>(memory, properties);
    device.current = publish(device.standard);
    device.graphs = std::make_shared<Pool>(memory, properties);
    static_cast<void>(device.graphs->setAttribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX));
    all_.push_back(device.graphs);
    ++properties.location.id;
  }
}

std::shared_ptr<Pool> Pools::current(CUdevice device) {
  const auto chosen = handles_.find<Pool>(of(device).current);  // It may have been destroyed.
  return chosen ? *chosen : of(device).standard;
}

CUmemoryPool Pools::publish(const std::shared_ptr<Pool>& pool) {
  pool->handle = static_cast<CUmemoryPool>(handles_.add(pool));
  const std::lock_guard lock(mutex_);
  std::erase_if(all_, [](const std::weak_ptr<Pool>& each) { return each.expired(); });
  all_.push_back(pool);
  return pool->handle;
}

std::vector<std::shared_ptr<Pool>> Pools::all() {
  std::vector<std::shared_ptr<Pool>> alive;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Pool>& each : all_) {
    if (std::shared_ptr<Pool> pool = each.lock()) alive.push_back(std::move(pool));
  }
  return alive;
}

void Pools::trimToThresholds() {
  for (const std::shared_ptr<Pool>& pool : all()) pool->trimTo(*pool->attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
}

}  // namespace fargpu::soft
