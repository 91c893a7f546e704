#pragma once

#include <map>

#include "transport/cache/content_store.h"
#include "transport/link/segment.h"

namespace fargpu {

// What the host remembers for one invite, as one session sees it. A store that fails only means that more is sent.
class Shelves {
 public:
  // Either may be closed, and then holds nothing.
  Shelves(Fd data, Fd modules) : stores_{ContentStore(std::move(data)), ContentStore(std::move(modules))} {}

  bool keepAnything() const { return stores_[0].file() >= 0 || stores_[1].file() >= 0; }

  // The first 8 bytes of each digest.
  std::vector<std::uint64_t> takeInventory();

  void keep(Shelf shelf, Bytes content);
  bool recall(const Digest& digest, MutableBytes content) const;

 private:
  struct Place {
    const ContentStore* store;
    ContentStore::Entry entry;
  };

  std::array<ContentStore, 2> stores_;
  std::map<Digest, Place> places_;
};

}  // namespace fargpu
