#include "transport/link/pump.h"

namespace fargpu {

void Pump::remark(const Segment& segment, Bytes following) {
  connection_.remarks.emplace_back(segment, std::vector(following.begin(), following.end()));
}

Result<bool> Pump::send() {
  const std::uint64_t written = outgoing_.written(), consumed = incoming_.released();
  if (written < farthestSent_ || written - released_ > outgoing_.capacity() || consumed < acknowledged_ ||
      consumed > received_) {
    return broken(Break::kMalformed, {"the program overwrote its rings"});
  }
  auto& remarks = connection_.remarks;
  const Pace* pace = connection_.pace ? &*connection_.pace : nullptr;
  if (pace != nullptr && pace->slow() && packer_.asksInventory()) remark({.kind = Segment::Kind::kAskInventory});

  bool moved = false;
  for (; !remarks.empty(); remarks.pop_front(), moved = true) {
    if (connection_.stream->writable() < sizeof(Segment) + remarks.front().second.size()) return moved;
    FARGPU_TRY(write(remarks.front().first, remarks.front().second));
  }
  if (connection_.stream->writable() <= sizeof(Segment)) return moved;
  if (written != sent_ && !connection_.awaitsResume && !gathering(written - sent_)) {
    FARGPU_LET(sent, sendPiece(written));
    if (sent) return true;
  }
  if (!incoming_.needsAcknowledgement(acknowledged_, consumed)) return moved;
  FARGPU_TRY(write({.kind = Segment::Kind::kHeartbeat}, {}));
  return true;
}

// On a slow link, small writes wait for a sliver of the round trip, as together they compress well.
bool Pump::gathering(std::size_t pending) {
  const std::optional<Pace>& pace = connection_.pace;
  std::optional<Clock::time_point>& until = connection_.gatherUntil;
  if (!until && (!pace || !pace->slow())) return false;
  const auto now = Clock::now();
  if (!until) until = now + pace->roundTrip() / 128;
  if (now >= *until || pending >= 64 * kKiB) until.reset();
  return until.has_value();
}

Result<bool> Pump::sendPiece(std::uint64_t written) {
  Stream& stream = *connection_.stream;
  const Bytes pending(outgoing_.at(sent_), written - sent_);
  std::optional<Packer::Piece> piece;
  if (stream.carrier().places()) {
    const Result<std::size_t> placed = stream.carrier().place(sent_, pending.size());
    if (!placed) return broken(Break::kCut, placed.error());
    if (*placed > 0) piece = {.kind = Segment::Kind::kPlaced, .size = *placed};
  } else {
    std::optional<Pace>& pace = connection_.pace;
    if (pace && pending.size() >= 16 * kKiB && stream.flushed()) pace->observe(Pace::Sample::of(stream.socket()));
    piece = packer_.next(sent_, pending, stream.writable() - sizeof(Segment), pace && pace->slow() ? &*pace : nullptr);
  }
  if (!piece) return false;

  const Segment segment{.position = sent_, .size = piece->size, .kind = piece->kind, .shelf = piece->shelf};
  FARGPU_TRY(write(segment, piece->kind == Segment::Kind::kRaw ? pending.first(piece->size) : piece->carried));
  sent_ += piece->size;
  farthestSent_ = std::max(farthestSent_, sent_);
  return true;
}

Status Pump::write(Segment segment, Bytes following) {
  Stream& stream = *connection_.stream;
  const bool raw = segment.kind == Segment::Kind::kRaw;
  segment.carried = raw ? 0 : following.size();
  segment.acknowledged = acknowledged_ = std::clamp(incoming_.released().load(), acknowledged_, received_);
  spoke_ = true;

  // A small body shares the header's TLS record.
  std::array<std::byte, 4 * kKiB> joined;
  const bool small = sizeof segment + following.size() <= joined.size();
  copyBytes(joined.data(), bytesOf(segment));
  if (small) copyBytes(joined.data() + sizeof segment, following);
  Status done = stream.write({joined.data(), sizeof segment + (small ? following.size() : 0)});
  if (done && !small) done = raw ? stream.writeInPlace(following) : stream.write(following);
  return done ? done : broken(Break::kCut, done.error());
}

}  // namespace fargpu
