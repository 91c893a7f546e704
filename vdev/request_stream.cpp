#include "vdev/request_stream.h"

namespace fargpu::vdev {

RequestStream::RequestStream(Mapping ledger) : memory_(std::move(ledger)) {
  auto& places = this->ledger().unanswered;
  for (auto place = places.rbegin(); place != places.rend(); ++place) free_.push_back(&*place);
}

ssize_t RequestStream::readInit(int device, MutableBytes buffer) {
  Ledger& kept = ledger();
  if (kept.initBytes == 0) {
    const ssize_t size = ::read(device, buffer.data(), buffer.size());
    if (size <= 0) return size;
    kept.initBytes = std::min<std::size_t>(size, kept.init.size());
    std::memcpy(kept.init.data(), buffer.data(), kept.initBytes);
  }
  initialized_ = true;
  std::memcpy(buffer.data(), kept.init.data(), kept.initBytes);
  return static_cast<ssize_t>(kept.initBytes);
}

void RequestStream::notePollers(Bytes request) {
  const auto header = loadAt<fuse_in_header>(request.data());
  const std::byte* body = request.data() + sizeof header;
  if (header.opcode == FUSE_RELEASE) {
    if (const auto place = polled_.extract(loadAt<fuse_release_in>(body).fh)) *place.mapped() = 0;
  } else if (header.opcode == FUSE_POLL) {
    const auto poll = loadAt<fuse_poll_in>(body);
    auto& places = ledger().polled;
    if (polled_.size() == places.size() || polled_.contains(poll.fh)) return;
    *(polled_[poll.fh] = &*std::ranges::find(places, 0U)) = poll.kh;
  }
}

ssize_t RequestStream::read(int device, MutableBytes buffer) {
  if (!initialized_) return readInit(device, buffer);
  std::unique_lock lock(mutex_);
  if (free_.empty()) {  // Serving matters more than the record.
    lock.unlock();
    return ::read(device, buffer.data(), buffer.size());
  }
  fuse_in_header* place = free_.back();
  free_.pop_back();
  lock.unlock();

  // The kernel itself writes the header into the ledger, so there is no moment at which a request is unrecorded.
  const std::array<iovec, 2> parts{
      {{place, sizeof *place}, {buffer.data() + sizeof *place, buffer.size() - sizeof *place}}};
  const ssize_t size = ::readv(device, parts.data(), parts.size());
  const int code = errno;
  std::memcpy(buffer.data(), place, sizeof *place);
  if (size > 0) notePollers(buffer);

  lock.lock();
  if (size <= 0 || place->opcode == FUSE_INTERRUPT || place->opcode == FUSE_FORGET ||
      place->opcode == FUSE_BATCH_FORGET) {
    place->unique = 0;
    free_.push_back(place);
  } else {
    places_.emplace(place->unique, place);
  }
  errno = code;
  return size;
}

ssize_t RequestStream::write(int device, std::span<const iovec> answer) {
  const ssize_t size = ::writev(device, answer.data(), static_cast<int>(answer.size()));
  const int code = errno;
  const std::lock_guard lock(mutex_);
  if (const auto place = places_.extract(loadAt<fuse_out_header>(answer[0].iov_base).unique)) {
    place.mapped()->unique = 0;
    free_.push_back(place.mapped());
  }
  errno = code;
  return size;
}

}  // namespace fargpu::vdev
