#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/softgpu/failure.h"
#include "transport/base/fd.h"
#include "transport/base/range_map.h"

namespace fargpu::soft {

inline constexpr std::uint64_t kHostPageBytes = 4096;

// Work in flight shares the bytes that it uses, so freeing them early can never crash the process.
using SharedBytes = std::shared_ptr<std::byte>;

inline SharedBytes borrowBytes(std::uint64_t address) { return {SharedBytes(), reinterpret_cast<std::byte*>(address)}; }

// Zeroed pages of the process.
Outcome<SharedBytes> hostPages(std::uint64_t bytes);
// A file in memory whose size is sealed, and a part of such a file, which may be another process's.
Outcome<Fd> memoryFile(std::uint64_t bytes);
Outcome<std::uint64_t> sizeOfMemoryFile(int file);
Outcome<SharedBytes> mapMemoryFile(int file, std::uint64_t offset, std::uint64_t bytes);

// Holds the bytes of all devices in one sparse file, so that any of them can be shared with another process.
class Arena {
 public:
  static Outcome<std::unique_ptr<Arena>> create(std::uint64_t bytes);
  // The piece is zeroed. The arena must outlive it.
  Outcome<SharedBytes> take(std::uint64_t bytes);

  int file() const { return file_.get(); }
  std::uint64_t offsetOf(const std::byte* piece) const { return piece - all_.get(); }

 private:
  Arena(Fd file, SharedBytes all) : file_(std::move(file)), all_(std::move(all)) {}
  void giveBack(std::uint64_t offset, std::uint64_t bytes);

  const Fd file_;
  const SharedBytes all_;
  std::mutex mutex_;
  RangeAllocator free_;  // Guarded by mutex_.
};

// The bytes behind a range of addresses. They lie in several pieces where the range spans adjacent mappings.
class MemoryView {
 public:
  MemoryView() = default;
  MemoryView(SharedBytes data, std::uint64_t bytes) { append(std::move(data), bytes); }

  void append(SharedBytes data, std::uint64_t bytes) { pieces_.push_back({std::move(data), size(), size() + bytes}); }
  std::uint64_t size() const { return pieces_.empty() ? 0 : pieces_.back().end; }
  // As many as `most` bytes from `offset` on, but no more than are contiguous.
  std::span<std::byte> runAt(std::uint64_t offset, std::uint64_t most) const;
  void copyTo(std::uint64_t offset, const MemoryView& target, std::uint64_t targetOffset, std::uint64_t bytes) const;
  // Null unless all of the bytes lie together.
  SharedBytes contiguous() const { return pieces_.size() == 1 ? pieces_.front().data : nullptr; }
  // A private copy of the bytes as they are now.
  MemoryView snapshot() const;

 private:
  struct Piece {
    SharedBytes data;
    std::uint64_t start;
    std::uint64_t end;
  };
  std::vector<Piece> pieces_;
};

}  // namespace fargpu::soft
