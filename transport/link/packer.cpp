#include "transport/link/packer.h"

namespace fargpu {
namespace {

constexpr std::size_t kWorthCompressing = kKiB, kWorthRemembering = 16 * kKiB;
constexpr std::size_t kLongestPause = 8 * kMiB;
constexpr int kMaxMisses = 8;

}  // namespace

// The program writes the ring, so what looks wrong only ends the search for chunks. The worker will refuse it.
std::optional<wire::Chunk> Packer::chunkAt(Bytes pending, std::size_t offset) {
  if (chunked_ && pending.size() - offset >= sizeof(wire::Chunk)) {
    const auto chunk = loadAt<wire::Chunk>(&pending[offset]);
    if (chunk.size <= wire::kChunkBytes && chunk.frameBytes() <= pending.size() - offset) return chunk;
  }
  chunked_ = false;
  return std::nullopt;
}

std::optional<Packer::Piece> Packer::next(std::uint64_t position, Bytes pending, std::size_t room, const Pace* slow) {
  std::size_t size = std::min({pending.size(), room, slow != nullptr ? kMaxPiece : SIZE_MAX});
  while (chunked_ && nextChunk_ < position + size) {
    const std::size_t offset = nextChunk_ - position;
    const std::optional<wire::Chunk> chunk = nextChunk_ >= position ? chunkAt(pending, offset) : std::nullopt;
    if (!chunk) break;
    if (slow == nullptr || chunk->size < kWorthRemembering) {
      nextChunk_ += chunk->frameBytes();
    } else if (offset > 0) {
      size = offset;
    } else {
      size = sizeof *chunk + chunk->size;  // Its padding is whatever the ring held.
      if (size > room || inventory_ != Inventory::kComplete) return std::nullopt;
      nextChunk_ += chunk->frameBytes();
      const bool module = (chunk->flags & wire::Chunk::kModuleImage) != 0;
      return packChunk(position, snapshot(pending.first(size)), module ? Shelf::kModules : Shelf::kData, *slow);
    }
  }
  if (slow == nullptr || size < kWorthCompressing) return Piece{.size = size};
  return compress(snapshot(pending.first(size)), *slow);
}

// zstd is not made for input that changes under it.
Bytes Packer::snapshot(Bytes bytes) {
  snapshot_.assign(bytes.begin(), bytes.end());
  return snapshot_;
}

Packer::Piece Packer::packChunk(std::uint64_t position, Bytes bytes, Shelf shelf, const Pace& pace) {
  digest_ = sha256(bytes);
  const auto start = loadAt<std::uint64_t>(digest_.data());
  if (position != missedAt_ && known_.contains(start)) return {Segment::Kind::kKnown, shelf, bytes.size(), digest_};
  if (known_.size() < kMaxKnown && misses_ < kMaxMisses) known_.insert(start);
  Piece piece = compress(bytes, pace);
  piece.shelf = shelf;
  return piece;
}

// Compressing overlaps with sending, so it pays if each takes less time than the raw bytes would. Each failure doubles
// the amount that is then sent with no attempt.
Packer::Piece Packer::compress(Bytes bytes, const Pace& pace) {
  if (pauseLeft_ > 0) {
    pauseLeft_ -= std::min(pauseLeft_, bytes.size());
    return {.size = bytes.size()};
  }
  if (!compressor_) compressor_.reset(::ZSTD_createCCtx());
  compressed_.resize(kMaxPiece);
  const auto began = Clock::now();
  const std::size_t size = ::ZSTD_compressCCtx(compressor_.get(), compressed_.data(), bytes.size() - bytes.size() / 20,
                                               bytes.data(), bytes.size(), 1);
  const bool shrank = ::ZSTD_isError(size) == 0;
  const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
  const bool paid = shrank && seconds * pace.bytesPerSecond() < static_cast<double>(bytes.size());
  pauseLeft_ = paid ? 0 : pause_;
  pause_ = paid ? 0 : std::clamp(2 * pause_, bytes.size(), kLongestPause);
  if (!shrank) return {.size = bytes.size()};
  return {.kind = Segment::Kind::kCompressed, .size = bytes.size(), .carried = Bytes(compressed_).first(size)};
}

void Packer::learn(Bytes inventory) {
  for (; inventory.size() >= sizeof(std::uint64_t) && known_.size() < kMaxKnown;
       inventory = inventory.subspan(sizeof(std::uint64_t))) {
    known_.insert(loadAt<std::uint64_t>(inventory.data()));
  }
}

void Packer::endInventory(bool remembers) {
  inventory_ = Inventory::kComplete;
  chunked_ = chunked_ && remembers;
}

// Each miss costs a round trip, and several mean that the host has forgotten more.
void Packer::missed(std::uint64_t position) {
  missedAt_ = nextChunk_ = position;
  if (++misses_ == kMaxMisses) known_.clear();
}

}  // namespace fargpu
