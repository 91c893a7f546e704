#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <typeindex>
#include <unordered_map>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

// Every object that the API has handed out. A handle is a number that is never reused and never dereferenced, so a
// stale or wrong one is only an error. Removing an object removes whatever depends on it.
class Handles {
 public:
  using Handle = void*;
  struct Origin {
    Handle parent = nullptr;
    Handle otherParent = nullptr;
    std::string name;
    auto operator<=>(const Origin&) const = default;
  };

  template <typename T>
  Handle add(std::shared_ptr<T> object, Handle parent = nullptr) {
    const std::lock_guard lock(mutex_);
    return insert({std::move(object), typeid(T), {parent}});
  }

  // Brings back a handle that was removed, for the object that it named.
  template <typename T>
  void restore(Handle handle, std::shared_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    entries_.emplace(handle, Entry{std::move(object), typeid(T)});
  }

  // The one handle with this origin. If there is none yet, `make` returns an Outcome of the object.
  template <typename Make>
  Outcome<Handle> intern(const Origin& origin, Make make) {
    const std::lock_guard lock(mutex_);
    if (const auto known = interned_.find(origin); known != interned_.end()) return known->second;
    FARGPU_LET(object, make());
    using T = typename std::remove_reference_t<decltype(object)>::element_type;
    return interned_[origin] = insert({std::move(object), typeid(T), origin, true});
  }

  template <typename T>
  Outcome<std::shared_ptr<T>> find(Handle handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) const {
    const std::shared_ptr<void> object = lookUp(handle, typeid(T));
    FARGPU_TRY(require(object != nullptr, otherwise));
    return std::static_pointer_cast<T>(object);
  }

  template <typename T>
  Outcome<> remove(Handle handle) {
    FARGPU_TRY(find<T>(handle));
    const std::lock_guard lock(mutex_);
    erase(handle);
    return Ok{};
  }

  void removeDependentsOf(Handle handle);
  bool isInterned(Handle handle) const;

 private:
  struct Entry {
    std::shared_ptr<void> object;
    std::type_index type;
    Origin origin;
    bool interned = false;
    std::set<Handle> dependents;
  };

  std::shared_ptr<void> lookUp(Handle handle, std::type_index type) const;
  Handle insert(Entry entry);
  void erase(Handle handle);

  mutable std::recursive_mutex mutex_;  // Guards everything below. Recursive, as `make` looks up other handles.
  std::unordered_map<Handle, Entry> entries_;
  std::map<Origin, Handle> interned_;
  std::uintptr_t last_ = 0x5000'0000;
};

}  // namespace fargpu::soft
