#include "backend/softgpu/device/handles.h"

#include <cstddef>

namespace fargpu::soft {

std::shared_ptr<void> Handles::lookUp(Handle handle, std::type_index type) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(handle);
  return entry != entries_.end() && entry->second.type == type ? entry->second.object : nullptr;
}

bool Handles::isInterned(Handle handle) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(handle);
  return entry != entries_.end() && entry->second.interned;
}

Handles::Handle Handles::insert(Entry entry) {
  last_ += alignof(std::max_align_t);
  const auto handle = reinterpret_cast<Handle>(last_);
  for (const Handle parent : {entry.origin.parent, entry.origin.otherParent}) {
    if (const auto found = entries_.find(parent); found != entries_.end()) found->second.dependents.insert(handle);
  }
  entries_.emplace(handle, std::move(entry));
  return handle;
}

void Handles::erase(Handle handle) {
  removeDependentsOf(handle);
  const auto node = entries_.extract(handle);
  if (node.empty()) return;
  const Origin& origin = node.mapped().origin;
  if (node.mapped().interned) interned_.erase(origin);
  for (const Handle parent : {origin.parent, origin.otherParent}) {
    if (const auto found = entries_.find(parent); found != entries_.end()) found->second.dependents.erase(handle);
  }
}

void Handles::removeDependentsOf(Handle handle) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(handle);
  if (entry == entries_.end()) return;
  for (const Handle dependent : std::set(std::move(entry->second.dependents))) erase(dependent);
}

}  // namespace fargpu::soft
