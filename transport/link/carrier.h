#pragma once

#include <memory>
#include <optional>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu {

// Bytes on their way to or from the network. Starts again from the front whenever it runs empty.
//
// To spare a copy, it can borrow a stretch of a ring: bytes to send after its own, or room to receive into.
class Buffer {
 public:
  static constexpr std::size_t kCapacity = 260 * kKiB;

  Bytes contents() const { return start_ != end_ ? Bytes(&data_[start_], end_ - start_) : borrowedBytes_; }
  MutableBytes space() {
    return !borrowedRoom_.empty() ? borrowedRoom_
                                  : MutableBytes(&data_[end_], borrowedBytes_.empty() ? kCapacity - end_ : 0);
  }
  bool empty() const { return contents().empty(); }

  void filled(std::size_t size) {
    if (borrowedRoom_.empty()) {
      end_ += size;
    } else {
      borrowedRoom_ = borrowedRoom_.subspan(size);
      inBorrowedRoom_ += size;
    }
  }
  void drained(std::size_t size) {
    if (start_ == end_) {
      borrowedBytes_ = borrowedBytes_.subspan(size);
    } else if (start_ += size; start_ == end_) {
      start_ = end_ = 0;
    }
  }

  void borrowBytes(Bytes bytes) { borrowedBytes_ = bytes; }
  void borrowRoom(MutableBytes room) { borrowedRoom_ = room; }
  bool hasBorrowedRoom() const { return !borrowedRoom_.empty(); }
  std::size_t takeFromBorrowedRoom() { return std::exchange(inBorrowedRoom_, 0); }

 private:
  std::unique_ptr<std::byte[]> data_ = std::make_unique_for_overwrite<std::byte[]>(kCapacity + 1);
  std::size_t start_ = 0, end_ = 0;
  Bytes borrowedBytes_;
  MutableBytes borrowedRoom_;
  std::size_t inBorrowedRoom_ = 0;
};

// Moves bytes between two buffers and a peer, reliably and in order. Only sleep() blocks.
class Carrier {
 public:
  virtual ~Carrier() = default;

  // Sends what it can of `outgoing`, and refills `incoming` once that is empty. Returns whether bytes moved.
  // If the peer has closed, it fails only when all that the peer sent has been received.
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

// Makes rings now, and keeps reusing them, for a process that is about to lose the right to make any.
void reserveUrings(std::size_t count);

// "io_uring", or "plain sockets" and why.
std::string describeCarrier();

// The error for a send or receive that returned `result`: zero or a negated errno.
Error connectionError(long result);

// Waits for `events` on `socket` (-1: none) or for `bell`, and otherwise does as Carrier::sleep does.
bool awaitSocketOrBell(int socket, short events, int bell, std::optional<Clock::duration> timeout);

// Does not wait. False if the bell has hung up.
bool takeRing(int bell);

}  // namespace fargpu
