#include "backend/listener/link_probe.h"

#include <kj/common.h>

#include <semaphore>

#include "transport/ring/backoff.h"

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;

// The client sends this and `up` more bytes. The host then answers with `down`.
struct ProbeOrder {
  std::uint64_t up = 0, down = 0;
};

// Moves random bytes, and waits as a pump does.
class ProbeStream {
 public:
  ProbeStream(Stream& stream, bool cleartext) : stream_(stream) {
    stream.startPumping(cleartext);
    fillRandom(noise_);
  }

  Status send(Bytes bytes) {
    while (!bytes.empty() || !stream_.flushed()) {
      const std::size_t size = std::min(bytes.size(), stream_.writable());
      if (size > 0) FARGPU_TRY(stream_.write(bytes.first(size)));
      bytes = bytes.subspan(size);
      FARGPU_TRY(advance());
    }
    return Ok{};
  }

  Status receive(MutableBytes bytes) {
    while (!bytes.empty()) {
      FARGPU_LET(size, stream_.read(bytes));
      if (size == 0) FARGPU_TRY(advance());
      bytes = bytes.subspan(size);
    }
    return Ok{};
  }

  Status sendNoise(std::uint64_t size) {
    for (; size > 0; size -= part(size).size()) FARGPU_TRY(send(part(size)));
    return Ok{};
  }

  Status receiveNoise(std::uint64_t size) {
    for (; size > 0; size -= part(size).size()) FARGPU_TRY(receive(part(size)));
    return Ok{};
  }

  Result<Clock::duration> time(const ProbeOrder& order) {
    const auto start = Clock::now();
    FARGPU_TRY(send(bytesOf(order)));
    FARGPU_TRY(sendNoise(order.up));
    FARGPU_TRY(receiveNoise(order.down));
    return Clock::now() - start;
  }

 private:
  MutableBytes part(std::uint64_t size) { return MutableBytes(noise_).first(std::min(size, noise_.size())); }

  Status advance() {
    if (Clock::now() > deadline_) return Error{"measuring the link took over a minute"};
    FARGPU_LET(moved, stream_.advance());
    if (moved) {
      backoff_.restart();
    } else if (!backoff_.poll()) {
      stream_.sleep(-1, deadline_ - Clock::now());
    }
    return Ok{};
  }

  Stream& stream_;
  const Clock::time_point deadline_ = Clock::now() + 1min;
  Backoff backoff_;
  std::vector<std::byte> noise_ = std::vector<std::byte>(256 * kKiB);
};

Result<Clock::duration> medianRoundTrip(ProbeStream& stream, Clock::duration budget) {
  std::vector<Clock::duration> times;
  for (const auto end = Clock::now() + budget; times.size() < 5 || (times.size() < 2000 && Clock::now() < end);) {
    FARGPU_LET(took, stream.time({.down = 1}));
    times.push_back(took);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// Doubles the size until a transfer is long enough. The earlier ones open TCP's window.
Result<double> bytesEachSecond(ProbeStream& stream, bool up, Clock::duration budget, Clock::duration roundTrip) {
  for (std::uint64_t size = 64 * kKiB;; size *= 2) {
    FARGPU_LET(took, stream.time(up ? ProbeOrder{size, 1} : ProbeOrder{0, size}));
    if (took >= std::max(budget / 3, std::min<Clock::duration>(8 * roundTrip, 2s))) {
      return static_cast<double>(size) / std::chrono::duration<double>(std::max(took - roundTrip, took / 2)).count();
    }
  }
}

}  // namespace

Result<LinkFloor> measureLink(const Pairing& host, Clock::duration each) {
  FARGPU_LET(connection, applyToProbe(host));
  ProbeStream stream(*connection, host.cleartext);
  FARGPU_LET(roundTrip, medianRoundTrip(stream, each));
  FARGPU_LET(upload, bytesEachSecond(stream, true, each, roundTrip));
  FARGPU_LET(download, bytesEachSecond(stream, false, each, roundTrip));
  return LinkFloor{roundTrip, upload, download};
}

Status answerLinkProbe(Stream& connection, const Admission& admission, bool cleartext) {
  static std::counting_semaphore<> places(4);
  if (!places.try_acquire()) return refuse(connection, {"others are measuring their links; try again in a minute"});
  const auto leave = kj::defer([] { places.release(); });
  FARGPU_TRY(sendAdmission(connection, admission));
  ProbeStream stream(connection, cleartext);
  // The client ends it by hanging up.
  for (ProbeOrder order; stream.receive(mutableBytesOf(order));) {
    if (!stream.receiveNoise(order.up) || !stream.sendNoise(order.down)) break;
  }
  return Ok{};
}

}  // namespace fargpu::listener
