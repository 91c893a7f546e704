#include "transport/link/pump.h"

namespace fargpu {

// Returns whether anything came.
Result<bool> Pump::receive() {
  Connection& now = connection_;
  for (bool heard = false;; heard = true) {
    const bool inHeader = now.unread.empty(), raw = now.arriving.kind == Segment::Kind::kRaw;
    const Result<std::size_t> size = inHeader ? now.stream->read(mutableBytesOf(now.arriving).subspan(now.headerBytes))
                                     : raw    ? now.stream->readInPlace(now.unread)
                                              : now.stream->read(now.unread);
    if (!size) return broken(Break::kCut, size.error());
    if (*size == 0) return heard;
    if (inHeader) {
      now.headerBytes = (now.headerBytes + *size) % sizeof now.arriving;
      if (now.headerBytes != 0) continue;
      FARGPU_TRY(begin(now.arriving));
    } else {
      now.unread = now.unread.subspan(*size);
      if (raw && !now.awaitsRepeat) incoming_.written() = received_ += *size;
    }
    if (now.unread.empty()) FARGPU_TRY(finish(now.arriving));
  }
}

// The one place that checks a segment's numbers.
Status Pump::begin(const Segment& segment) {
  using enum Segment::Kind;
  const bool ofTheLane = segment.kind <= kKnown;
  if (segment.kind > kGoodbye || segment.shelf > Shelf::kModules || (!ofTheLane && segment.size != 0) ||
      (segment.kind == kPlaced && !connection_.stream->carrier().places())) {
    return malformed("a segment is of no known kind");
  }
  if (ofTheLane) {
    if (segment.position == received_) connection_.awaitsRepeat = false;
    if (segment.position < received_ || (segment.position > received_ && !connection_.awaitsRepeat)) {
      return malformed("out of sequence");
    }
    const std::uint64_t granted = acknowledged_ + incoming_.capacity();
    if (segment.position > granted || segment.size > granted - segment.position) {
      return malformed("larger than the space granted");
    }
  }
  const bool whole = segment.kind == kCompressed || segment.kind == kKnown || segment.shelf != Shelf::kNone;
  if (segment.carried > Packer::kMaxPiece || (whole && segment.size > Packer::kMaxPiece) ||
      (segment.kind == kKnown && segment.carried != sizeof(Digest))) {
    return malformed("a piece has the wrong size");
  }
  if (segment.acknowledged < released_ || segment.acknowledged > farthestSent_) {
    return malformed("acknowledges bytes that were not sent");
  }
  outgoing_.released() = released_ = segment.acknowledged;
  sent_ = std::max(sent_, released_);

  if (segment.kind != kRaw) carried_.resize(segment.carried);
  connection_.unread = segment.kind == kRaw ? MutableBytes(incoming_.at(segment.position), segment.size) : carried_;
  return Ok{};
}

Status Pump::finish(const Segment& segment) {
  using enum Segment::Kind;
  if (segment.kind <= kKnown && (connection_.awaitsRepeat || segment.size == 0)) return Ok{};
  const MutableBytes piece(incoming_.at(segment.position), segment.size);
  switch (segment.kind) {
    case kRaw:
    case kPlaced:
      break;
    case kCompressed:
      if (!decompressor_) decompressor_.reset(::ZSTD_createDCtx());
      if (::ZSTD_decompressDCtx(decompressor_.get(), piece.data(), piece.size(), carried_.data(), carried_.size()) !=
          piece.size()) {
        return malformed("a piece cannot be decompressed");
      }
      break;
    case kKnown:
      if (options_.shelves == nullptr) return malformed("a piece was never sent");
      if (options_.shelves->recall(loadAt<Digest>(carried_.data()), piece)) break;
      connection_.awaitsRepeat = true;
      if (connection_.remarks.size() > kMaxRemarks) return malformed("a piece is repeated unasked");
      remark({.position = received_, .kind = kMissed});
      return Ok{};

    case kHeartbeat:
      return Ok{};
    case kResume:
      return std::exchange(connection_.awaitsResume, false) ? rewind(segment.position) : Ok{};
    case kMissed:
      packer_.missed(segment.position);
      return rewind(segment.position);
    case kAskInventory:
      giveInventory();
      return Ok{};
    case kInventory:
      carried_.empty() ? packer_.endInventory(segment.shelf != Shelf::kNone) : packer_.learn(carried_);
      return Ok{};
    case kGoodbye:
      return broken(Break::kGoodbye, {"the peer has left"});
  }
  incoming_.written() = received_ = segment.position + segment.size;
  if (options_.shelves != nullptr && segment.shelf != Shelf::kNone && segment.kind != kKnown) {
    options_.shelves->keep(segment.shelf, piece);
  }
  return Ok{};
}

Status Pump::rewind(std::uint64_t position) {
  if (position < released_ || position > farthestSent_) return malformed("asks for bytes that the ring does not hold");
  sent_ = position;
  return Ok{};
}

void Pump::giveInventory() {
  if (std::exchange(connection_.gaveInventory, true)) return;
  const std::vector<std::uint64_t> starts =
      options_.shelves != nullptr ? options_.shelves->takeInventory() : std::vector<std::uint64_t>();
  for (Bytes left = std::as_bytes(std::span(starts)); !left.empty();) {
    const Bytes part = left.first(std::min(left.size(), wire::kChunkBytes));
    remark({.kind = Segment::Kind::kInventory}, part);
    left = left.subspan(part.size());
  }
  const bool keeps = options_.shelves != nullptr && options_.shelves->keepAnything();
  remark({.kind = Segment::Kind::kInventory, .shelf = keeps ? Shelf::kData : Shelf::kNone});
}

}  // namespace fargpu
