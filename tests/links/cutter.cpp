#include "tests/links/cutter.h"

#include <poll.h>
#include <sys/socket.h>

#include "tests/support/expect.h"
#include "transport/auth/admission.h"

namespace fargpu::test {
namespace {

// At once, though others hold copies of the descriptor.
void resetNow(const Fd& socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = ::connect(socket.get(), &nowhere, sizeof nowhere);
}

}  // namespace

Cutter::Cutter(Address host) : host_(std::move(host)), server_([this](const Fd& client) { join(client); }) {}

void Cutter::cutAtRandom(std::uint64_t seed) {
  const std::lock_guard lock(mutex_);
  random_.emplace(seed);
}

void Cutter::join(const Fd& client) {
  const Fd upstream = must(connectTcp(host_, hangDeadline()));
  Preamble preamble;
  if (::recv(client.get(), &preamble, sizeof preamble, MSG_PEEK | MSG_WAITALL) != sizeof preamble) return;
  const bool lane = preamble.purpose != Preamble::Purpose::kApply;
  lanesOpened_ += lane ? 1 : 0;
  std::size_t left = SIZE_MAX;
  if (const std::lock_guard lock(mutex_); random_ && lane) {
    const std::size_t longest = std::size_t{1} << (10 + (*random_)() % 11);
    left = 1 + (*random_)() % longest;
  }
  const bool byReset = left % 2 == 0;

  std::vector<std::byte> part(64 * kKiB);
  std::array<pollfd, 2> ends{{{client.get(), POLLIN}, {upstream.get(), POLLIN}}};
  for (bool spoilt = false; left > 0 && ::poll(ends.data(), ends.size(), -1) > 0;) {
    const bool fromClient = ends[0].revents != 0;
    const ssize_t size = ::recv(ends[fromClient ? 0 : 1].fd, part.data(), std::min(left, part.size()), 0);
    spoilt = spoilt || swallowing_;
    if (size <= 0 && spoilt) {
      awaitHangUp(fromClient ? upstream : client);
      return abortTcp(upstream.get());
    }
    if (size <= 0 || (!spoilt && !sendAll(fromClient ? upstream : client, Bytes(part).first(size)))) return;
    left -= size;
  }
  ++cuts_;
  if (!byReset) return;
  resetNow(client);
  resetNow(upstream);
}

}  // namespace fargpu::test
