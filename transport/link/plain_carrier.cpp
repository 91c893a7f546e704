#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "transport/link/carrier.h"

namespace fargpu {
namespace {

class PlainCarrier final : public Carrier {
 public:
  explicit PlainCarrier(int socket) : socket_(socket) {}

  Result<bool> advance(Buffer& outgoing, Buffer& incoming) override {
    bool moved = false;
    if (const Bytes bytes = outgoing.contents(); !bytes.empty()) {
      const ssize_t sent = ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0 && errno != EAGAIN && errno != EPIPE) return connectionError(-errno);
      if (sent > 0) outgoing.drained(sent);
      moved = sent > 0;
    }
    if (!incoming.empty()) return moved;
    const ssize_t got = ::recv(socket_, incoming.space().data(), incoming.space().size(), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return connectionError(got == 0 ? 0 : -errno);
    if (got > 0) incoming.filled(got);
    return moved || got > 0;
  }

  bool sleep(Buffer& outgoing, Buffer&, int bell, std::optional<Clock::duration> timeout) override {
    return awaitSocketOrBell(socket_, outgoing.empty() ? POLLIN : POLLIN | POLLOUT, bell, timeout);
  }

 private:
  int socket_;
};

}  // namespace

std::unique_ptr<Carrier> plainCarrier(int socket) { return std::make_unique<PlainCarrier>(socket); }

bool awaitSocketOrBell(int socket, short events, int bell, std::optional<Clock::duration> timeout) {
  std::array<pollfd, 2> watched{{{socket, events}, {bell, POLLIN}}};
  const timespec limit = toTimespec(timeout.value_or(Clock::duration{}));
  ::ppoll(watched.data(), watched.size(), timeout ? &limit : nullptr, nullptr);
  return watched[1].revents == 0 || takeRing(bell);
}

bool takeRing(int bell) {
  char ring = 0;
  const ssize_t size = ::recv(bell, &ring, 1, MSG_DONTWAIT);
  return size > 0 || (size < 0 && errno == EAGAIN);
}

Error connectionError(long result) {
  if (result == 0) return {"the connection was closed", Error::kClosedByPeer};
  const int code = static_cast<int>(-result);
  return {std::generic_category().message(code), code};
}

}  // namespace fargpu
