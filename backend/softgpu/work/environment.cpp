#include "backend/softgpu/work/environment.h"

#include "backend/softgpu/device/texture_object.h"

namespace fargpu::soft {

Region ContextEnvironment::regionAt(std::uint64_t address) {
  for (const Recent& recent : recent_) {
    if (recent.region.holds(address, 1) && recent.allocation->present) return recent.region;
  }
  const std::shared_ptr<Allocation> found = driver_.memory().find(address);
  if (found == nullptr || !found->present) return {};
  const CUmemAccess_flags access = context_.accessTo(*found);
  if (access == CU_MEM_ACCESS_FLAGS_PROT_NONE) return {};
  Recent& oldest = recent_[misses_++ % recent_.size()];
  oldest = {{found->address, found->bytes, found->data.get()}, found};
  return oldest.region;
}

std::shared_ptr<const Texture> ContextEnvironment::texture(std::uint64_t handle) {
  const auto object = driver_.handles().find<TextureObject>(reinterpret_cast<Handles::Handle>(handle));
  return object ? std::shared_ptr<const Texture>(*object, &(*object)->texture) : nullptr;
}

std::shared_ptr<const Surface> ContextEnvironment::surface(std::uint64_t handle) {
  const auto object = driver_.handles().find<SurfaceObject>(reinterpret_cast<Handles::Handle>(handle));
  return object ? std::shared_ptr<const Surface>(*object, &(*object)->surface) : nullptr;
}

// Each block is an allocation of its own, so an access just outside it faults.
std::uint64_t ContextEnvironment::heapAllocate(std::uint64_t bytes) {
  const std::size_t limit = context_.limits[CU_LIMIT_MALLOC_HEAP_SIZE];
  if (bytes > limit) return 0;
  if (context_.heapBytesInUse.fetch_add(bytes) + bytes <= limit) {
    const auto block = driver_.memory().allocate(Allocation::kHeap, context_.identity(), bytes);
    if (block) return (*block)->address;
  }
  context_.heapBytesInUse -= bytes;
  return 0;
}

bool ContextEnvironment::heapFree(std::uint64_t address) {
  const std::shared_ptr<Allocation> block = driver_.memory().find(address);
  if (block == nullptr || block->kind != Allocation::kHeap || block->address != address ||
      block->owner.context != context_.identity().context || !block->present.exchange(false)) {
    return false;
  }
  context_.heapBytesInUse -= block->bytes;
  driver_.memory().free(*block);
  return true;
}

bool ContextEnvironment::setConditional(std::uint64_t handle, std::uint32_t value) {
  if (conditions_ == nullptr || !conditions_->contains(handle)) return false;
  conditions_->at(handle) = value;
  return true;
}

}  // namespace fargpu::soft
