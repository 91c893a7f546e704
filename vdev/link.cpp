#include "vdev/link.h"

#include "transport/base/log.h"
#include "transport/rdma/rdma.h"

namespace fargpu::vdev {
namespace {

using namespace std::chrono_literals;

// TCP itself would soon wait longer between tries.
constexpr Clock::duration kConnectTime = 3s;
constexpr Clock::duration kRefusedFor = 2s, kQuietFor = 2s;

}  // namespace

void Link::carry(const Prospect& prospect, Fd bell) const {
  std::string cause;
  try {
    const Status ended = pump(prospect, std::move(bell));
    if (ended) return;
    cause = ended.error().message;
  } catch (const std::exception& problem) {
    cause = problem.what();
  }
  channel_.fail(fmt::format("lost the GPU host at {}: {}", host_.invite.address.text(), cause));
}

Status Link::pump(const Prospect& prospect, Fd bell) const {
  Result<Fd> socket = connectTcp(host_.invite.address, Clock::now() + kSetUpTime);
  const std::optional<Admission>& keys = prospect.keys.get();
  if (!keys) return Ok{};
  Result<JoinedLane> joined =
      socket ? joinLane(std::move(*socket), host_, *keys, {lane_, false, &channel_}, Clock::now() + kSetUpTime)
             : socket.error();
  const std::optional<Admission>& admission = prospect.admission.get();
  if (!admission) return Ok{};

  Pump pump(channel_, lane_, std::move(bell), {.lease = admission->lease, .sendsChunks = lane_ == kBulkLane});
  if (joined) {
    reportTcp(prospect, *joined);
    pump.connect(std::move(joined->stream));
  } else {
    if (host_.transport == Transport::kRdma) return joined.error();
    Admission unjoined = *admission;
    unjoined.lease = kSetUpTime;  // Neither pump waits longer for its first connection.
    FARGPU_TRY(resume(pump, prospect, unjoined, joined.error()));
  }
  for (;;) {
    const Error cause = pump.run();
    if (pump.resumable() && !channel_.failed()) {
      FARGPU_TRY(resume(pump, prospect, *admission, cause));
    } else {
      // The worker then exits, which ends the other lane.
      pump.sayGoodbye();
      return cause;
    }
  }
}

Status Link::resume(Pump& pump, const Prospect& prospect, const Admission& admission, const Error& cause) const {
  const std::string where = host_.invite.address.text();
  const auto began = Clock::now();
  auto lastNotRefused = began;
  const bool speaks = lane_ == kControlLane;  // Both lanes fare alike, so one speaks for both.
  bool reported = false;
  for (Clock::duration pause = 0s;; pause = std::clamp<Clock::duration>(2 * pause, 5ms, 500ms)) {
    // After a long sleep the lease is over by our clock too, but the host can say so for certain.
    for (const auto until = Clock::now() + pause; Clock::now() < until;) {
      if (const Status slept = pump.sleep(until - Clock::now()); slept && !channel_.failed()) continue;
      return Error{fmt::format("{}, and it could not be reached again within its lease of {} s", cause.message,
                               admission.lease.count())};
    }
    const auto deadline = Clock::now() + std::clamp<Clock::duration>(pump.leaseEnd() - Clock::now(), 1s, kSetUpTime);
    Result<Fd> socket = connectTcp(host_.invite.address, std::min(deadline, Clock::now() + kConnectTime));
    if (socket || socket.error().code != ECONNREFUSED) lastNotRefused = Clock::now();
    if (Clock::now() - lastNotRefused > kRefusedFor) return Error{"`fargpu serve` has stopped there"};

    if (socket) {
      if (auto joined = joinLane(std::move(*socket), host_, admission, {lane_, true, &channel_}, deadline)) {
        pump.connect(std::move(joined->stream));
        if (!reportTcp(prospect, *joined) && reported) report(fmt::format("reached the GPU host at {} again", where));
        return Ok{};
      }
      const Result<std::string> ending = askAbout(host_, admission.session, deadline);
      if (ending && !ending->empty()) return Error{*ending};
    }
    if (speaks && Clock::now() - began > kQuietFor && !std::exchange(reported, true)) {
      report(fmt::format("waiting for the GPU host at {} ({}); it keeps this program's state for {} s", where,
                         cause.message, admission.lease.count()));
    }
  }
}

// Returns whether a machine that has RDMA is going without. Either lane may be alone in that.
bool Link::reportTcp(const Prospect& prospect, const JoinedLane& joined) const {
  if (joined.whyNotRdma.empty() || host_.transport != Transport::kAuto || !rdma::hasDevice()) return false;
  if (!prospect.toldOfTcp->exchange(true)) report("using TCP, since " + joined.whyNotRdma);
  return true;
}

void Link::report(const std::string& news) const {
  logLine(news);
  channel_.tell(news);
}

}  // namespace fargpu::vdev
