#include "transport/cache/shelves.h"

#include "transport/link/packer.h"

namespace fargpu {

std::vector<std::uint64_t> Shelves::takeInventory() {
  places_.clear();
  for (const ContentStore& store : stores_) {
    for (const ContentStore::Entry& entry : store.entries()) places_[entry.digest] = {&store, entry};
  }
  std::vector<std::uint64_t> starts;
  starts.reserve(places_.size());
  for (const auto& [digest, place] : places_) starts.push_back(loadAt<std::uint64_t>(digest.data()));
  return starts;
}

// The digest is our own, so no sender can make another's digest stand for other bytes.
void Shelves::keep(Shelf shelf, Bytes content) {
  const ContentStore& store = stores_[shelf == Shelf::kModules ? 1 : 0];
  if (store.file() < 0) return;
  const Result<ContentStore::Entry> entry = store.add(sha256(content), content);
  if (entry && places_.size() < 2 * Packer::kMaxKnown) places_[entry->digest] = {&store, *entry};
}

bool Shelves::recall(const Digest& digest, MutableBytes content) const {
  const auto place = places_.find(digest);
  return place != places_.end() && place->second.store->read(place->second.entry, content);
}

}  // namespace fargpu
