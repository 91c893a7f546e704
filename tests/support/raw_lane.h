#pragma once

#include <vector>

#include "tests/support/expect.h"
#include "transport/auth/lane.h"
#include "transport/link/pump.h"
#include "transport/wire/messages.h"

namespace fargpu::test {

template <typename T>
std::string raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Message, typename Fill>
std::string encode(Fill fill) {
  std::vector<capnp::word> scratch(1024);
  wire::Encoder encoder(scratch);
  fill(encoder.init<Message>());
  const Bytes bytes = encoder.bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A Cap'n Proto body whose root points far outside it.
inline std::string wildPointer() { return raw(std::uint64_t{0x00010001'0ffffff0}); }

// One end of a lane with no pump, so that a test can write whatever it likes. It never acknowledges anything, and so
// suits only exchanges that are smaller than a ring. Throws if the connection ends.
class RawLane {
 public:
  explicit RawLane(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}
  explicit RawLane(JoinedLane joined) : RawLane(std::move(joined.stream)) {}

  void sendSegment(const Pump::Segment& segment, std::string_view body = {});
  void send(std::string_view bytes);

  std::string receive(std::size_t size);
  template <typename T>
  T receive() {
    return loadAt<T>(receive(sizeof(T)).data());
  }

  // Discards what arrives, and returns why the connection ended.
  std::string awaitEnd();

 private:
  std::unique_ptr<Stream> stream_;
  std::uint64_t sent_ = 0;
  std::string received_;
};

}  // namespace fargpu::test
