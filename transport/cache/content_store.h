#pragma once

#include <cstdint>
#include <vector>

#include "transport/auth/tls.h"
#include "transport/base/fd.h"

namespace fargpu {

// Pieces of content in one file of bounded size, on disk or in memory, which several processes share. The newest
// overwrite the oldest. Nothing in it is trusted: a piece counts only if it still has its digest when it is read.
class ContentStore {
 public:
  struct Entry {
    Digest digest{};
    std::uint64_t offset = 0;  // Among all the bytes ever added.
    std::uint64_t size = 0;
  };

  // Empties the file, unless it is a store of this `capacity` and `owner` already.
  static Result<ContentStore> prepare(Fd file, std::uint64_t capacity, const Digest& owner);
  explicit ContentStore(Fd file) : file_(std::move(file)) {}

  // Those not yet overwritten, oldest first.
  std::vector<Entry> entries() const;

  Result<Entry> add(const Digest& digest, Bytes content) const;
  bool read(const Entry& entry, MutableBytes content) const;
  Status clear() const;

  Digest owner() const;
  std::uint64_t bytesOccupied() const;
  int file() const { return file_.get(); }

 private:
  struct Header;
  Header header() const;
  Status reset(const Header& header) const;

  Fd file_;
};

}  // namespace fargpu
