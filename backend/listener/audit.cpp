// Workers count their own memory, and may miss some or be made to lie. So each second NVML is asked what they have.

#include <thread>

#include "backend/listener/listener.h"
#include "backend/worker/visible_gpus.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

// A context's size is only estimated, and the first must be free.
constexpr std::int64_t kFirstContextMargin = 128 * kMiB;

// A program that has filled its limit may yet load kernels. That must fail its next allocation, and not end it.
constexpr std::int64_t kToleratedExcess = 512 * kMiB;
constexpr int kReadingsBeforeVerdict = 5;

}  // namespace

bool Listener::needsAudit(const Session& session) const {
  return session.share->limits()[worker::kGpuMemory] != 0 || session.gpus->count < settings_.gpus.count;
}

// With `mutex_` held.
void Listener::audit(Session& session, const GpuWatch::Holdings& holdings) {
  Findings& findings = session.findings;
  std::int64_t unreported = -session.share->takePeak();
  for (const auto& [uuid, bytes] : holdings) {
    if (const worker::Gpu* gpu = worker::findGpu(*session.gpus, uuid)) {
      const auto seen = static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, INT64_MAX / worker::kMaxGpus));
      unreported +=
          std::max<std::int64_t>(seen - static_cast<std::int64_t>(gpu->contextBytes()) - kFirstContextMargin, 0);
    } else {
      findings.verdict = "it used a GPU that it was not granted";
    }
  }
  const auto hasContext = [](const worker::GpuUsage& each) { return each.contexts != 0; };
  const bool unlisted = holdings.empty() && std::any_of(session.usage->begin(), session.usage->end(), hasContext);
  findings.unlisted = unlisted ? findings.unlisted + 1 : 0;

  // One reading may have caught memory on its way back to the driver.
  const std::int64_t lasting = std::min(unreported, std::exchange(findings.lastUnreported, unreported));
  findings.unreported = session.share->limits()[worker::kGpuMemory] != 0 ? std::max<std::int64_t>(lasting, 0) : 0;
  session.share->setUnreported(findings.unreported);
}

// Of an invite's sessions that are far over a limit, ends the one that hid the most. With `mutex_` held.
void Listener::judgeExcess() {
  std::map<std::string, Session*> worst;
  for (auto& [id, session] : sessions_) {
    Findings& findings = session.findings;
    findings.over = session.share->charge({}).available < -kToleratedExcess ? findings.over + 1 : 0;
    if (findings.over == 0) continue;
    Session*& other = worst[session.application->name];
    if (other == nullptr || findings.lastUnreported > other->findings.lastUnreported) other = &session;
  }
  for (const auto& [name, session] : worst) {
    if (session->findings.over < kReadingsBeforeVerdict) continue;
    session->findings.verdict = fmt::format(
        "it held {} MiB of GPU memory beyond its limit of {} MiB, by NVML's count; use less, or ask for a larger limit",
        -session->share->charge({}).available / static_cast<std::int64_t>(kMiB),
        session->share->limits()[worker::kGpuMemory] / kMiB);
  }
}

void Listener::auditWorkers() {
  GpuWatch watch(settings_.program, settings_.driver, settings_.gpus);
  const auto anyNeedsAudit = [&] {
    return std::any_of(sessions_.begin(), sessions_.end(), [&](const auto& each) { return needsAudit(each.second); });
  };
  for (;;) {
    try {
      std::unique_lock lock(mutex_);
      if (!anyNeedsAudit()) {
        lock.unlock();
        watch.rest();
        lock.lock();
        sessionsChanged_.wait(lock, anyNeedsAudit);
      }
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::seconds(1));
      auto reading = watch.read();
      if (!reading) continue;

      lock.lock();
      bool anyUnlisted = false;
      for (auto& [id, session] : sessions_) {
        if (!needsAudit(session) || session.findings.ended) continue;
        audit(session, (*reading)[static_cast<pid_t>(session.state.worker)]);
        anyUnlisted |= session.findings.unlisted >= 3;
      }
      judgeExcess();
      lock.unlock();
      if (anyUnlisted) watch.complain("it does not list our workers, as on WSL2 or in a container");
    } catch (const std::exception& problem) {
      logLine(problem.what());
    }
  }
}

}  // namespace fargpu::listener
