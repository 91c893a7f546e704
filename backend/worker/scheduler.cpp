#include "backend/worker/scheduler.h"

#include "backend/worker/job.h"
#include "backend/worker/lanes.h"
#include "transport/base/log.h"
#include "transport/ring/backoff.h"

namespace fargpu::worker {
namespace {

using namespace std::chrono_literals;
using Header = wire::RequestHeader;

constexpr Clock::duration kTick = 1ms;  // A request that spans a whole tick has stalled.
constexpr int kIdleTicks = 100;

// In a run of requests, news is sent no more often than both allow, since each batch of it wakes the program.
constexpr unsigned kRequestsBetweenPumps = 64;
constexpr Clock::duration kTimeBetweenPumps = 100us;

// At the first size of backlog the program is told to slow down. One that does has at most a ring's worth more on its
// way, so only one that does not can reach the second, where we stop reading.
constexpr std::size_t kCongestedBytes = 256 * kKiB;
constexpr std::size_t kFullBytes = 4 * kRingBytes[kControlLane];

}  // namespace

void Scheduler::run() {
  pool_.start([this] { lead(); });
  std::uint64_t seen = 0;
  for (int idle = 0;;) {
    std::this_thread::sleep_for(kTick);
    const std::uint64_t turn = turn_;
    if (turn != std::exchange(seen, turn)) {
      idle = 0;
    } else if (turn % 2 == 1) {
      guarded([&] { depose(turn); });
    } else if (++idle > kIdleTicks) {
      watchdogAsleep_ = true;
      if (turn_ == turn) watchdogAsleep_.wait(true);
      watchdogAsleep_ = false;
    }
  }
}

void Scheduler::depose(std::uint64_t turn) {
  const std::lock_guard lock(mutex_);
  if (!turn_.compare_exchange_strong(turn, turn + 1)) return;
  leader_->stalled = backlog_.addStalled(running_);
  stalls_ = true;
  pool_.start([this] { lead(); });
}

// Returns whether this thread still leads.
template <typename Work>
bool Scheduler::runWatched(Leadership& leader, const Header& request, Work&& work) {
  leader_ = &leader;
  running_ = request;
  std::uint64_t turn = ++turn_;
  if (watchdogAsleep_ && watchdogAsleep_.exchange(false)) watchdogAsleep_.notify_one();

  // When other threads are making calls, one's wait must not cost them even a tick.
  if (request.has(Header::kShared) && request.has(Header::kObserves)) guarded([&] { depose(turn); });

  guarded(std::ref(work));
  if (turn_.compare_exchange_strong(turn, turn + 1)) return true;
  std::unique_lock lock(mutex_);
  Backlog::Entry* stalled = leader.stalled;
  lock.unlock();
  drain(stalled);
  return false;
}

bool Scheduler::hold(Bytes frame) {
  if (!stalls_) return false;
  const std::lock_guard lock(mutex_);
  const bool held = backlog_.hold(frame);
  backlogChanged();
  return held;
}

// Runs `entry` unless it has run, and then one of those that it was holding back; others get threads of their own.
void Scheduler::drain(Backlog::Entry* entry) {
  while (!ending_) {
    if (!entry->frame.empty()) guarded([&] { Job::run(session_, entry->frame); });
    const std::lock_guard lock(mutex_);
    const std::vector<Backlog::Entry*> ready = backlog_.finish(entry);
    backlogChanged();
    if (ready.empty()) break;
    for (Backlog::Entry* other : std::span(ready).subspan(1)) pool_.start([this, other] { drain(other); });
    entry = ready.front();
  }
  if (session_.completions.watching()) session_.endpoint[kControlLane].wakePump();
}

// With `mutex_` held.
void Scheduler::backlogChanged() {
  stalls_ = !backlog_.empty();
  backlogFull_ = backlog_.bytes() > kFullBytes;
  const bool congested = backlog_.bytes() > (congested_ ? kCongestedBytes / 2 : kCongestedBytes);
  if (congested_.exchange(congested) != congested) pool_.start([this] { reportCongestion(); });
}

// Says how things stand now, so the last report is right in whatever order they run.
void Scheduler::reportCongestion() {
  const std::lock_guard lock(reportingCongestion_);
  session_.outbox.post({.kind = Notice::Kind::kCongested, .result = congested_ ? 1 : 0});
}

// The one place that checks a request's lengths. Empty if no whole request has come.
Bytes Scheduler::nextRequest(Leadership& leader) {
  Port& port = session_.endpoint[kControlLane];
  const Bytes bytes = port.received();
  if (bytes.size() < sizeof(Header) || backlogFull_) return {};
  const auto header = loadAt<Header>(bytes.data());
  if (header.bodyBytes > wire::kMaxBody || header.bodyBytes % 8 != 0 || header.payloadBytes > wire::kMaxPayload) {
    end("malformed frame: a request's lengths are out of range");
    return {};
  }
  if (bytes.size() < header.frameBytes()) return {};
  const Bytes frame = bytes.first(header.frameBytes());
  leader.frame.assign(frame.begin(), frame.end());
  port.consume(frame.size());
  return leader.frame;
}

void Scheduler::lead() {
  Leadership leader;
  Backoff backoff;
  Clock::time_point idleSince, runSince;
  for (unsigned sincePump = 0;;) {
    if (ending_) sayFarewell();
    const Bytes frame = nextRequest(leader);
    bool moved = !frame.empty(), due = !moved;
    if (moved) {
      if (!hold(frame) && !runWatched(leader, loadAt<Header>(frame.data()), [&] { Job::run(session_, frame); })) return;
      idleSince = {};
      backoff.restart();
      if (sincePump++ == 0) runSince = Clock::now();
      due = sincePump % kRequestsBetweenPumps == 0 && Clock::now() - runSince >= kTimeBetweenPumps;
      if (!due && !control_.hasOutput()) continue;
    }
    if (due && session_.completions.watching()) {
      if (!runWatched(leader, {}, [&] { moved |= session_.completions.trySettle(); })) return;
    }
    sincePump = 0;
    moved |= pump();
    if (moved) backoff.restart();
    const bool more = moved && (control_.inTheMiddle() || !session_.endpoint[kControlLane].received().empty());
    if (!more && !backoff.poll() && !ending_) {
      if (idleSince == Clock::time_point{}) idleSince = Clock::now();
      rest(Clock::now() - idleSince);
    }
  }
}

bool Scheduler::pump() {
  const Result<bool> moved = control_.step();
  if (moved) return *moved;
  if (!awaitsConnection(control_)) end(moved.error().message);
  return false;
}

// Polls for completions less often the longer they take. While any request is stalled the sleep is timed too, since
// its thread can start a watch, or make room in the backlog, just as we fall asleep.
void Scheduler::rest(Clock::duration idle) {
  std::optional<Clock::duration> timeout;
  if (stalls_) timeout = 5 * kTick;
  if (session_.mirrors.exchanging()) timeout = std::clamp<Clock::duration>(idle / 8, kTick, timeout.value_or(20ms));
  if (session_.completions.watchingWork()) timeout = std::clamp<Clock::duration>(idle / 8, 20us, kTick);
  if (!stalls_ && (!timeout || *timeout > 5 * kTick) && !session_.endpoint[kControlLane].received().empty())
    timeout = 5 * kTick;
  if (const Status slept = control_.sleep(timeout); !slept && !awaitsConnection(control_)) end(slept.error().message);
}

void Scheduler::guarded(const std::function<void()>& work) {
  try {
    work();
  } catch (const kj::Exception& problem) {
    end("malformed frame: " + std::string(problem.getDescription().cStr()));
  } catch (const wire::Malformed& problem) {
    end(wire::malformed(problem).message);
  } catch (const std::exception& problem) {
    end(std::string("the worker failed: ") + problem.what());
  }
}

void Scheduler::end(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (farewell_.empty()) farewell_ = reason;
  ending_ = true;
  session_.endpoint[kControlLane].ringBell();
}

void Scheduler::sayFarewell() {
  std::unique_lock lock(mutex_);
  const std::string reason = farewell_;
  lock.unlock();
  logLine("ended a session: " + reason);
  // Another thread posts it, as the lane may be full.
  pool_.start([&] { session_.outbox.post({.kind = Notice::Kind::kFarewell}, std::as_bytes(std::span(reason))); });
  for (const auto deadline = Clock::now() + 200ms; Clock::now() < deadline;) {
    std::ignore = control_.step();  // What arrives no longer matters, even if it is malformed.
    std::this_thread::sleep_for(kTick);
  }
  ::_exit(kFailed);
}

}  // namespace fargpu::worker
