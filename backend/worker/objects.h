#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/worker/quota.h"
#include "transport/wire/cuda_api.h"
#include "transport/wire/object_table.h"

namespace fargpu::worker {

// Where a kernel's parameters lie in its argument bytes.
struct Layout {
  std::vector<std::uint32_t> offsets, sizes;
  std::size_t bytes = 0;
};

// What one of the program's ids stands for.
struct Object {
  wire::ObjectKind kind{};
  void* handle = nullptr;
  CUdevice device = CU_DEVICE_INVALID;  // For a context.
  bool primary = false;
  wire::Id base = 0;                     // For a green context: the primary one, which owns all but its streams.
  std::shared_ptr<const Layout> layout;  // For a function or kernel.
  std::shared_ptr<void> kept;            // What must last as long as it does: an image, or options.
  std::shared_ptr<Counted> counted;
  std::uint64_t prepaid = 0;    // For a module or library: how much of that no variable accounts for yet.
  std::shared_ptr<void> offer;  // Once it has been exported.
  int references = 1;           // For an allocation: the program's, and its mappings.
};

// A session's objects, by id and by the driver's handle. Not thread-safe.
class Objects {
 public:
  bool insert(wire::Id id, Object object, wire::ObjectTable<Object>::Parents parents);
  Object* find(wire::Id id) { return table_.find(id); }
  void erase(wire::Id id);
  void giveTo(wire::Id id, wire::Id owner) { table_.giveTo(id, owner); }

  std::size_t size() const { return size_; }

  // 0 if it has none.
  wire::Id idOf(wire::ObjectKind kind, void* handle) const;

  // Numbers a handle that the driver gave out in a call about `named`. A `fresh` one replaces any that had its address.
  wire::Id adopt(Object object, wire::Id context, wire::Id named, bool fresh);

 private:
  wire::ObjectTable<Object> table_;
  std::map<std::pair<wire::ObjectKind, void*>, wire::Id> byHandle_;
  std::size_t size_ = 0;
  wire::Id lastId_ = wire::kFirstWorkerId;
};

}  // namespace fargpu::worker
