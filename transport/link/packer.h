#pragma once

#include <zstd.h>

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "transport/auth/tls.h"
#include "transport/link/pace.h"
#include "transport/link/segment.h"
#include "transport/wire/frame.h"

namespace fargpu {

// Cuts what a lane has to send into pieces, and on a slow link finds the shortest way to send each.
class Packer {
 public:
  static constexpr std::size_t kMaxPiece = sizeof(wire::Chunk) + wire::kChunkBytes;
  static constexpr std::size_t kMaxKnown = 1U << 20;

  struct Piece {
    Segment::Kind kind = Segment::Kind::kRaw;
    Shelf shelf = Shelf::kNone;
    std::size_t size = 0;
    Bytes carried;  // Good until the next call.
  };

  // `chunked`: the lane is a program's uploads, which the host may remember.
  explicit Packer(bool chunked) : chunked_(chunked) {}

  // The next piece of `pending`, which is at `position`, to carry at most `room` bytes. Nothing, if it must wait for
  // more room or for the inventory. `slow` is null on a fast link.
  std::optional<Piece> next(std::uint64_t position, Bytes pending, std::size_t room, const Pace* slow);

  // Whether to ask for the inventory now.
  bool asksInventory() {
    return chunked_ && std::exchange(inventory_, std::max(inventory_, Inventory::kAsked)) == Inventory::kUnasked;
  }
  void learn(Bytes inventory);
  void endInventory(bool remembers);
  void missed(std::uint64_t position);
  void reconnected() { inventory_ = inventory_ == Inventory::kAsked ? Inventory::kUnasked : inventory_; }

 private:
  enum class Inventory : std::uint8_t { kUnasked, kAsked, kComplete };

  std::optional<wire::Chunk> chunkAt(Bytes pending, std::size_t offset);
  Piece packChunk(std::uint64_t position, Bytes bytes, Shelf shelf, const Pace& pace);
  Piece compress(Bytes bytes, const Pace& pace);
  Bytes snapshot(Bytes bytes);

  bool chunked_;
  std::uint64_t nextChunk_ = 0;

  Inventory inventory_ = Inventory::kUnasked;
  std::unordered_set<std::uint64_t> known_;
  std::optional<std::uint64_t> missedAt_;
  int misses_ = 0;
  Digest digest_{};

  std::unique_ptr<ZSTD_CCtx, decltype(&::ZSTD_freeCCtx)> compressor_{nullptr, ::ZSTD_freeCCtx};
  std::vector<std::byte> snapshot_, compressed_;
  std::size_t pause_ = 0, pauseLeft_ = 0;  // In bytes not to try compressing.
};

}  // namespace fargpu
