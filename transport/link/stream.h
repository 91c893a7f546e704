#pragma once

#include "transport/auth/tls.h"
#include "transport/link/carrier.h"

namespace fargpu {

// A connection as a stream of bytes, encrypted once handshake() has succeeded.
class Stream {
 public:
  explicit Stream(Fd socket) : socket_(std::move(socket)), carrier_(plainCarrier(socket_.get())) {}
  Stream(const Stream&) = delete;

  // These three block, and serve the set-up of a connection.
  Status handshake(TlsSession session, Clock::time_point deadline);
  Status send(Bytes bytes, Clock::time_point deadline);
  Status receive(MutableBytes bytes, Clock::time_point deadline);

  // Ends the set-up. If both ends agreed, it stops encrypting. With no `carrier`, it moves to io_uring where there is
  // one.
  void startPumping(bool cleartext, std::unique_ptr<Carrier> carrier = nullptr);

  // write() takes all of up to `writable()` bytes, in at most two calls. read() returns what has arrived.
  std::size_t writable();
  Status write(Bytes bytes);
  Result<std::size_t> read(MutableBytes bytes);
  bool flushed() const { return outgoing_.empty(); }

  // The same for a stretch of a ring, which in cleartext the kernel may copy from or to directly. So it must outlive
  // this stream, and each readInPlace() must ask for exactly what the one before left unfilled.
  Status writeInPlace(Bytes bytes);
  Result<std::size_t> readInPlace(MutableBytes bytes);

  Result<bool> advance() { return carrier_->advance(outgoing_, incoming_); }
  bool sleep(int bell, std::optional<Clock::duration> timeout) {
    return carrier_->sleep(outgoing_, incoming_, bell, timeout);
  }

  Carrier& carrier() const { return *carrier_; }
  int socket() const { return socket_.get(); }
  bool overTcp() const { return overTcp_; }
  const TlsSession& tls() const { return tls_; }

 private:
  Status awaitProgress(Clock::time_point deadline);
  Status flush(Clock::time_point deadline);
  std::size_t putRaw(Bytes bytes);
  std::size_t takeRaw(MutableBytes bytes);
  BIO* newBio();

  Fd socket_;
  Buffer outgoing_, incoming_;
  std::unique_ptr<Carrier> carrier_;  // Declared after the buffers, which it may use until it is destroyed.
  TlsSession tls_;
  bool overTcp_ = true;
};

}  // namespace fargpu
