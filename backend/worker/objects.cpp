#include "backend/worker/objects.h"

namespace fargpu::worker {

bool Objects::insert(wire::Id id, Object object, wire::ObjectTable<Object>::Parents parents) {
  const std::pair key{object.kind, object.handle};
  if (!table_.insert(id, std::move(object), parents)) return false;
  ++size_;
  if (key.first != wire::ObjectKind::kStream) byHandle_[key] = id;  // The driver never hands a stream back.
  return true;
}

void Objects::erase(wire::Id id) {
  table_.erase(id, [&](wire::Id gone, const Object& object) {
    --size_;
    const auto found = byHandle_.find({object.kind, object.handle});
    if (found != byHandle_.end() && found->second == gone) byHandle_.erase(found);
  });
}

wire::Id Objects::idOf(wire::ObjectKind kind, void* handle) const {
  const auto found = byHandle_.find({kind, handle});
  return found != byHandle_.end() ? found->second : 0;
}

wire::Id Objects::adopt(Object object, wire::Id context, wire::Id named, bool fresh) {
  const wire::ObjectKind kind = object.kind;
  const wire::Id known = idOf(kind, object.handle);
  if (object.handle == nullptr || !wire::numberedByWorker(kind) || (known != 0 && !fresh)) return known;
  erase(known);
  do {
    lastId_ = lastId_ + 1 < wire::kNoSuchId ? lastId_ + 1 : wire::kFirstWorkerId;
  } while (find(lastId_) != nullptr);
  const Object* relative = find(named);
  const wire::Id owner = relative != nullptr ? wire::ownerFor(kind, named, relative->kind, table_.ownerOf(named)) : 0;
  return insert(lastId_, std::move(object), {wire::livesInContext(kind) ? context : 0, owner}) ? lastId_ : 0;
}

}  // namespace fargpu::worker
