#include "transport/link/pace.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace fargpu {
namespace {

double rateBetween(const Pace::Sample& before, const Pace::Sample& after) {
  return static_cast<double>(after.delivered - before.delivered) /
         std::chrono::duration<double>(after.time - before.time).count();
}

}  // namespace

Pace::Sample Pace::Sample::of(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  const std::uint64_t inFlight = std::uint64_t{info.tcpi_unacked + 1} * info.tcpi_snd_mss;
  return {.time = Clock::now(),
          .delivered = info.tcpi_bytes_acked,
          .waitsForNetwork = info.tcpi_notsent_bytes > 0 && inFlight < info.tcpi_snd_wnd,
          .roundTrip = std::chrono::microseconds(info.tcpi_min_rtt)};
}

// Until there is evidence: loopback and a datacenter's network answer sooner than a home's does.
Pace::Pace(const Sample& first)
    : rate_(first.roundTrip < std::chrono::microseconds(150) ? 2e9 : 100e6),
      windowStart_(first),
      backlogStart_(first) {}

void Pace::observe(const Sample& sample) {
  if (sample.delivered - windowStart_.delivered >= 8 * kMiB) {
    rate_ = std::max(rate_, rateBetween(windowStart_, sample));
    windowStart_ = sample;
  }
  if (!sample.waitsForNetwork || !backlogStart_.waitsForNetwork) {
    backlogStart_ = sample;
  } else if (sample.time - backlogStart_.time >=
             std::max<Clock::duration>(std::chrono::milliseconds(20), 4 * sample.roundTrip)) {
    rate_ = std::max(rateBetween(backlogStart_, sample), 1e3);
    backlogStart_ = sample;
  }
}

}  // namespace fargpu
