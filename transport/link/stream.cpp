#include "transport/link/stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

namespace fargpu {
namespace {

constexpr std::size_t kWorthBorrowing = 32 * kKiB;

}  // namespace

// Lets OpenSSL read and write our buffers, so that TLS works the same over every carrier.
BIO* Stream::newBio() {
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "fargpu");
    BIO_meth_set_write_ex(made, [](BIO* bio, const char* data, std::size_t size, std::size_t* done) {
      BIO_clear_retry_flags(bio);
      *done = static_cast<Stream*>(BIO_get_data(bio))->putRaw(bytesAt(data, size));
      if (*done == 0) BIO_set_retry_write(bio);
      return *done > 0 ? 1 : 0;
    });
    BIO_meth_set_read_ex(made, [](BIO* bio, char* data, std::size_t size, std::size_t* done) {
      BIO_clear_retry_flags(bio);
      *done = static_cast<Stream*>(BIO_get_data(bio))->takeRaw({reinterpret_cast<std::byte*>(data), size});
      if (*done == 0) BIO_set_retry_read(bio);
      return *done > 0 ? 1 : 0;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  BIO* bio = BIO_new(method);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  return bio;
}

std::size_t Stream::putRaw(Bytes bytes) {
  bytes = bytes.first(std::min(bytes.size(), outgoing_.space().size()));
  copyBytes(outgoing_.space().data(), bytes);
  outgoing_.filled(bytes.size());
  return bytes.size();
}

std::size_t Stream::takeRaw(MutableBytes bytes) {
  const std::size_t size = std::min(bytes.size(), incoming_.contents().size());
  copyBytes(bytes.data(), incoming_.contents().first(size));
  incoming_.drained(size);
  return size;
}

std::size_t Stream::writable() {
  constexpr std::size_t kRecordOverheads = kKiB;  // 22 bytes for each 16 KiB, and room for a key update.
  return std::max(outgoing_.space().size(), kRecordOverheads) - kRecordOverheads;
}

Status Stream::write(Bytes bytes) {
  if (!tls_) {
    putRaw(bytes);
    return Ok{};
  }
  std::size_t done = 0;
  if (SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &done) != 1) return tlsError("encrypt");
  return Ok{};
}

Result<std::size_t> Stream::read(MutableBytes bytes) {
  if (!tls_) return takeRaw(bytes);
  std::size_t done = 0;
  if (incoming_.empty() && SSL_pending(tls_.get()) == 0) return done;
  if (SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), &done) != 1 &&
      SSL_get_error(tls_.get(), 0) != SSL_ERROR_WANT_READ) {
    return tlsError("decrypt what arrived");
  }
  return done;
}

Status Stream::writeInPlace(Bytes bytes) {
  if (tls_ || bytes.size() < 4 * kWorthBorrowing) return write(bytes);
  outgoing_.borrowBytes(bytes);
  return Ok{};
}

Result<std::size_t> Stream::readInPlace(MutableBytes bytes) {
  if (tls_) return read(bytes);
  if (const std::size_t size = incoming_.takeFromBorrowedRoom(); size > 0 || incoming_.hasBorrowedRoom()) return size;
  if (incoming_.empty() && bytes.size() >= kWorthBorrowing) incoming_.borrowRoom(bytes);
  return takeRaw(bytes);
}

Status Stream::awaitProgress(Clock::time_point deadline) {
  if (Clock::now() > deadline) return Error{"no answer came in time"};
  FARGPU_LET(moved, advance());
  if (!moved) sleep(-1, deadline - Clock::now());
  return Ok{};
}

Status Stream::flush(Clock::time_point deadline) {
  while (!outgoing_.empty()) {
    // A peer may hang up as soon as it has our bytes. That is for the next read to report.
    if (Status moved = awaitProgress(deadline); !moved && !outgoing_.empty()) return moved;
  }
  return Ok{};
}

Status Stream::handshake(TlsSession session, Clock::time_point deadline) {
  tls_ = std::move(session);
  BIO* bio = newBio();
  SSL_set_bio(tls_.get(), bio, bio);
  ERR_clear_error();
  for (int result = 0; (result = SSL_do_handshake(tls_.get())) != 1;) {
    if (SSL_get_error(tls_.get(), result) != SSL_ERROR_WANT_READ) return tlsError("start TLS");
    FARGPU_TRY(awaitProgress(deadline));
  }
  return flush(deadline);
}

Status Stream::send(Bytes bytes, Clock::time_point deadline) {
  if (bytes.size() > writable()) return Error{"a set-up message is too large"};
  FARGPU_TRY(write(bytes));
  return flush(deadline);
}

Status Stream::receive(MutableBytes bytes, Clock::time_point deadline) {
  while (!bytes.empty()) {
    FARGPU_LET(size, read(bytes));
    if (size == 0) FARGPU_TRY(awaitProgress(deadline));
    bytes = bytes.subspan(size);
  }
  return Ok{};
}

void Stream::startPumping(bool cleartext, std::unique_ptr<Carrier> carrier) {
  overTcp_ = !carrier;
  if (cleartext) tls_.reset();
  if (overTcp_) carrier = uringCarrier(socket_.get());
  if (carrier) carrier_ = std::move(carrier);
}

}  // namespace fargpu
