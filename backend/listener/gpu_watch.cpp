#include "backend/listener/gpu_watch.h"

#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

constexpr std::chrono::seconds kNvmlPatience{10}, kRestAfterFailure{60};

}  // namespace

void GpuWatch::complain(const std::string& cause) {
  if (said_.insert(cause).second)
    log("cannot check workers against NVML: {}. Limits still hold for what workers count themselves", cause);
}

Result<std::unique_ptr<worker::ProcessReport>> GpuWatch::ask() {
  if (!probe_) {
    FARGPU_LET(started, WorkerProcess::start(program_, "probe", driver_));
    probe_.emplace(std::move(started));
  }
  auto report = std::make_unique<worker::ProcessReport>();
  if (!sendPacket(probe_->ledger(), bytesOf(gpus_)) ||
      !receivePacket(probe_->ledger(), mutableBytesOf(*report), kNvmlPatience)) {
    return Error{"it crashed or hung"};
  }
  if (report->problem[0] == '\0') return report;
  if (!report->anyListed) return Error{report->problem.data()};
  complain(report->problem.data());
  return report;
}

std::optional<std::map<pid_t, GpuWatch::Holdings>> GpuWatch::read() {
  if (Clock::now() < nextAttempt_) return std::nullopt;
  const auto report = ask();
  if (!report) {
    complain(report.error().message);
    rest();
    nextAttempt_ = Clock::now() + kRestAfterFailure;
    return std::nullopt;
  }
  std::map<pid_t, Holdings> found;
  for (const auto& each : std::span((*report)->list).first((*report)->count))
    found[static_cast<pid_t>(each.pid)][gpus_.list.at(each.gpu).uuid.data()] += each.bytes;

  // Ids of another pid namespace could match a worker's by chance, and have the wrong session ended.
  const auto isStranger = [](const auto& each) { return ::getpgid(each.first) < 0 && errno == ESRCH; };
  readingsWithStrangers_ = std::any_of(found.begin(), found.end(), isStranger) ? readingsWithStrangers_ + 1 : 0;
  if (readingsWithStrangers_ == 3)
    complain("its process ids are not ours; in a container, serve in the host's pid namespace");
  return readingsWithStrangers_ == 0 ? std::optional(found) : std::nullopt;
}

}  // namespace fargpu::listener
