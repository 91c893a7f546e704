#include "backend/listener/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "transport/base/local_socket.h"

namespace fargpu::listener {

Result<WorkerProcess> WorkerProcess::start(const std::string& program, const char* role, const std::string& driver) {
  FARGPU_LET(ledger, localPair());
  FARGPU_LET(lanes, localPair());
  const Fd lanesOutOfTheWay(::fcntl(lanes[1].get(), F_DUPFD_CLOEXEC, worker::kRingsFd + 1));
  FARGPU_LET(rings, Channel::createMemory());
  const Fd ringsOutOfTheWay(::fcntl(rings.get(), F_DUPFD_CLOEXEC, worker::kRingsFd + 1));

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ledger[1].get(), worker::kLedgerFd);
  ::posix_spawn_file_actions_adddup2(&actions, lanesOutOfTheWay.get(), worker::kLanesFd);
  ::posix_spawn_file_actions_adddup2(&actions, ringsOutOfTheWay.get(), worker::kRingsFd);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, worker::kRingsFd + 1);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // The listener blocks SIGTERM, and a worker must not.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::array<const char*, 4> arguments = {"fargpu", role, driver.c_str(), nullptr};
  pid_t pid = 0;
  const int code =
      ::posix_spawn(&pid, program.c_str(), &actions, &attributes, const_cast<char**>(arguments.data()), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (code != 0) return Error::fromCode("start a worker", code);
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
