#include "backend/listener/worker_process.h"

#include <sys/wait.h>

#include <csignal>

#include "transport/base/local_socket.h"
#include "transport/base/spawn.h"

namespace fargpu::listener {

Result<WorkerProcess> WorkerProcess::start(const std::string& program, const char* role, const std::string& driver) {
  FARGPU_LET(ledger, localPair());
  FARGPU_LET(lanes, localPair());
  FARGPU_LET(rings, Channel::createMemory());
  static_assert(worker::kLedgerFd == 3 && worker::kLanesFd == 4 && worker::kRingsFd == 5);
  const Child child{
      .program = program,
      .words = {"fargpu", role, driver},
      .fds = {Child::kNullDevice, Child::kInherited, Child::kInherited, ledger[1].get(), lanes[1].get(), rings.get()},
      .unblocksSignals = true};  // The listener blocks SIGTERM, and a worker must not.
  FARGPU_LET(pid, spawn(child, "start a worker"));
  return WorkerProcess(pid, std::move(ledger[0]), std::move(lanes[0]), std::move(rings));
}

Traffic WorkerProcess::traffic() const {
  const Result<Channel> channel = Channel::map(rings_.get());
  Traffic total;
  for (const LaneIndex lane : {kControlLane, kBulkLane}) {
    if (channel) total += {channel->incoming(lane).written(), channel->outgoing(lane).written()};
  }
  return total;
}

int WorkerProcess::stop() {
  int status = 0;
  if (pid_ == 0) return status;
  ::kill(pid_, SIGKILL);
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  return status;
}

Result<worker::Gpus> probeDriver(const std::string& program, const std::string& driver) {
  FARGPU_LET(probe, WorkerProcess::start(program, "probe", driver));
  const auto report = std::make_unique<worker::ProbeReport>();
  if (!sendPacket(probe.ledger(), bytesOf(report->gpus)) ||
      !receivePacket(probe.ledger(), mutableBytesOf(*report), std::chrono::minutes(2))) {
    return Error{driver + " crashed or hung while starting"};
  }
  if (report->problem[0] != '\0') return Error{report->problem.data()};
  return report->gpus;
}

}  // namespace fargpu::listener
