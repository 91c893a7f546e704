#pragma once

#include <capnp/message.h>

#include <stdexcept>

#include "transport/base/bytes.h"
#include "transport/base/result.h"

// Cap'n Proto messages of one segment, built and read with no allocation. Reading a malformed one throws.
namespace fargpu::wire {

struct Malformed : std::runtime_error {
  using runtime_error::runtime_error;
};

inline Error malformed(const std::exception& problem) {
  const std::string_view text = problem.what();
  return {"malformed frame: " + std::string(text.substr(0, text.find('\n')))};
}

class Encoder {
 public:
  // `scratch` must be zeroed, and is zeroed again when the encoder is destroyed.
  explicit Encoder(std::span<capnp::word> scratch) : builder_(kj::arrayPtr(scratch.data(), scratch.size())) {}

  template <typename Message>
  typename Message::Builder init() {
    return builder_.initRoot<Message>();
  }

  Bytes bytes() {
    const auto segments = builder_.getSegmentsForOutput();
    if (segments.size() != 1) throw std::length_error("a message is too large");
    return bytesAt(segments[0].begin(), segments[0].size() * sizeof(capnp::word));
  }

 private:
  capnp::MallocMessageBuilder builder_;
};

class Decoder {
 public:
  // `bytes` must be aligned to 8, and must not change while they are read. The traversal limit bounds the work that
  // a message can cause by its size.
  explicit Decoder(Bytes bytes)
      : segment_(reinterpret_cast<const capnp::word*>(bytes.data()), bytes.size() / sizeof(capnp::word)),
        reader_(kj::arrayPtr(&segment_, 1), {.traversalLimitInWords = 64 + bytes.size(), .nestingLimit = 8}) {}

  template <typename Message>
  typename Message::Reader root() {
    return reader_.getRoot<Message>();
  }

 private:
  kj::ArrayPtr<const capnp::word> segment_;
  capnp::SegmentArrayMessageReader reader_;
};

// A number or an enumerator, in a 64-bit field.
template <typename T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
std::uint64_t toWord(T value) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  return word;
}

// The same, or a pointer's address, which must not itself be sent.
template <typename T>
std::uint64_t anyToWord(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<std::uint64_t>(value);
  } else {
    return toWord(value);
  }
}

template <typename T>
T fromWord(std::uint64_t word) {
  return loadAt<T>(&word);
}

template <typename T>
capnp::Data::Reader toData(const T& value) {
  return {reinterpret_cast<const kj::byte*>(bytesOf(value).data()), sizeof value};
}

inline capnp::Data::Reader asData(Bytes bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()};
}
inline Bytes asBytes(capnp::Data::Reader data) { return bytesAt(data.begin(), data.size()); }

template <typename T>
T fromData(capnp::Data::Reader data) {
  if (data.size() != sizeof(T)) throw Malformed("a field has the wrong size");
  return loadAt<T>(data.begin());
}

}  // namespace fargpu::wire
