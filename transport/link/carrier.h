#pragma once

#include <memory>
#include <optional>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu {

// Bytes on their way to or from the network. Starts again from the front whenever it runs empty.
class Buffer {
 public:
  static constexpr std::size_t kCapacity = 260 * kKiB;

  Bytes contents() const { return {&data_[start_], end_ - start_}; }
  MutableBytes space() { return {&data_[end_], kCapacity - end_}; }
  bool empty() const { return start_ == end_; }
  void filled(std::size_t size) { end_ += size; }
  void drained(std::size_t size) {
    start_ += size;
    if (empty()) start_ = end_ = 0;
  }

 private:
  std::unique_ptr<std::byte[]> data_ = std::make_unique_for_overwrite<std::byte[]>(kCapacity + 1);
  std::size_t start_ = 0, end_ = 0;
};

// Moves bytes between two buffers and a peer, reliably and in order. Only sleep() blocks.
class Carrier {
 public:
  virtual ~Carrier() = default;

  // Sends what it can of `outgoing`, and refills `incoming` once that is empty. Returns whether bytes moved.
  virtual Result<bool> advance(Buffer& outgoing, Buffer& incoming) = 0;

  // Waits until advance() may have something to do, or `bell` (-1: none) rings. Takes the ring, if there is one.
  // Returns false if the bell has hung up.
  virtual bool sleep(Buffer& outgoing, Buffer& incoming, int bell, std::optional<Clock::duration> timeout) = 0;

  // Whether this carrier can write from the lane's outgoing ring straight into the peer's incoming ring.
  virtual bool places() const { return false; }

  // Starts that for up to `size` bytes at `position`, and returns how many it took: 0 while its queue is full. They are
  // in place before the peer receives anything that is put in `outgoing` afterwards.
  virtual Result<std::size_t> place(std::uint64_t /*position*/, std::size_t /*size*/) { return std::size_t{0}; }
};

// Neither owns `socket`. The second is null where io_uring is blocked or missing.
std::unique_ptr<Carrier> plainCarrier(int socket);
std::unique_ptr<Carrier> uringCarrier(int socket);

// "io_uring", or "plain sockets" and why.
std::string describeCarrier();

// The error for a send or receive that returned `result`: zero or a negated errno.
Error connectionError(long result);

}  // namespace fargpu
