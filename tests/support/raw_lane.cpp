#include "tests/support/raw_lane.h"

namespace fargpu::test {

void RawLane::sendSegment(const Pump::Segment& segment, std::string_view body) {
  const std::string bytes = raw(segment).append(body);
  must(stream_->send(std::as_bytes(std::span(bytes)), hangDeadline()));
}

void RawLane::send(std::string_view bytes) {
  sendSegment({.position = sent_, .size = bytes.size()}, bytes);
  sent_ += bytes.size();
}

std::string RawLane::receive(std::size_t size) {
  while (received_.size() < size) {
    Pump::Segment segment;
    must(stream_->receive(mutableBytesOf(segment), hangDeadline()));
    received_.resize(received_.size() + segment.size);
    must(stream_->receive(std::as_writable_bytes(std::span(received_).last(segment.size)), hangDeadline()));
  }
  std::string bytes = received_.substr(0, size);
  received_.erase(0, size);
  return bytes;
}

std::string RawLane::awaitEnd() {
  const auto deadline = hangDeadline();
  for (std::byte ignored{};;) {
    const Status got = stream_->receive(mutableBytesOf(ignored), deadline);
    if (!got) return got.error().message;
  }
}

}  // namespace fargpu::test
