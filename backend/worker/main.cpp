#include <fmt/core.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "backend/worker/scheduler.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/wire/codec.h"

namespace fargpu::worker {
namespace {

using Lanes = std::array<std::unique_ptr<Stream>, kLaneCount>;

constexpr int kMaxLaneAttempts = 16;
constexpr uid_t kNobody = 65534;

constinit std::atomic<Scheduler*> running = nullptr;

// A kernel may reach this process's memory, so it runs as the tenant's code would.
Status dropPrivileges() {
  struct stat gpu{};
  const bool needsGroup = ::stat("/dev/nvidiactl", &gpu) == 0 && gpu.st_gid != 0;
  if (::geteuid() == 0 &&
      (::setgroups(needsGroup ? 1 : 0, &gpu.st_gid) != 0 || ::setgid(kNobody) != 0 || ::setuid(kNobody) != 0)) {
    return Error::fromErrno("give up root");
  }
  // Tenants share a user, so none may read another's memory.
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0) {
    return Error::fromErrno("give up privileges");
  }
  return Ok{};
}

// Anyone who saw the session's id can be sent here, so each connection has its own thread, and may fail.
Result<Lanes> acceptLanes(const Setup& setup) {
  struct Arrivals {
    std::mutex mutex;
    std::condition_variable changed;
    Lanes lanes;
  };
  const auto arrivals = std::make_shared<Arrivals>();
  std::thread([arrivals, &setup] {
    for (int attempts = 0;; ++attempts) {
      LaneIndex lane{};
      auto fds = receivePacket(kLanesFd, mutableBytesOf(lane), kForever);
      if (!fds) ::_exit(0);  // The listener has gone.
      if (Scheduler* scheduler = running; lane == kInviteEnded && scheduler != nullptr)
        scheduler->end("the invite was revoked, or has expired");
      if (fds->size() != 1 || lane >= kLaneCount || attempts >= kMaxLaneAttempts) continue;
      std::thread([arrivals, &setup, lane, stream = std::make_unique<Stream>(std::move(fds->front()))]() mutable {
        if (!acceptLane(*stream, setup.sessionKey)) return;
        const std::lock_guard lock(arrivals->mutex);
        arrivals->lanes[lane] = std::move(stream);
        arrivals->changed.notify_one();
      }).detach();
    }
  }).detach();

  std::unique_lock lock(arrivals->mutex);
  if (!arrivals->changed.wait_for(lock, kSetUpTime,
                                  [&] { return arrivals->lanes[kControlLane] && arrivals->lanes[kBulkLane]; })) {
    return Error{"the client did not open its lanes"};
  }
  for (const auto& lane : arrivals->lanes) lane->startPumping(setup.cleartext);
  return std::move(arrivals->lanes);
}

Error serveSession(const std::string& driverPath) {
  static Setup setup;  // Threads use it until the process ends.
  FARGPU_LET(shared, receivePacket(kLedgerFd, mutableBytesOf(setup), kSetUpTime));
  FARGPU_LET(usage, Mapping::shared(shared.at(0).get(), sizeof(Usage)));
  FARGPU_LET(driver, Driver::load(driverPath));
  Nvml nvml(driverPath);  // Now, since the path may be closed to an unprivileged user.
  if (setup.dropPrivileges) FARGPU_TRY(dropPrivileges());
  FARGPU_LET(lanes, acceptLanes(setup));
  FARGPU_TRY(DeviceOutput::capture());

  FARGPU_LET(memory, Channel::createMemory());
  FARGPU_LET(channel, Channel::map(memory.get()));
  FARGPU_LET(controlBell, localPair());
  FARGPU_LET(bulkBell, localPair());
  Endpoint endpoint(std::move(channel), std::move(controlBell[0]), std::move(bulkBell[0]));
  Pump control(endpoint.channel(), kControlLane, std::move(controlBell[1]), std::move(lanes[kControlLane]));
  Pump bulk(endpoint.channel(), kBulkLane, std::move(bulkBell[1]), std::move(lanes[kBulkLane]));

  Session session(driver, nvml, setup, *reinterpret_cast<Usage*>(usage.data()), endpoint);
  Scheduler scheduler(session, control);
  running = &scheduler;
  std::thread([&] {
    const Error problem = bulk.run();
    if (!wire::isMalformed(problem)) ::_exit(0);
    scheduler.end(problem.message);
  }).detach();
  scheduler.run();
}

CUresult listGpus(const Driver& driver, Gpus& gpus) {
  int count = 0;
  FARGPU_CHECK(driver.cuInit(0));
  FARGPU_CHECK(driver.cuDeviceGetCount(&count));
  for (CUdevice device = 0; device < std::min<int>(count, kMaxGpus); ++device) {
    FARGPU_LET(name, driver.nameOf(device));
    FARGPU_LET(uuid, driver.uuidOf(device));
    Gpu& gpu = gpus.list[gpus.count++];
    name.copy(gpu.name.data(), gpu.name.size() - 1);
    uuidText(bytesOf(uuid)).copy(gpu.uuid.data(), gpu.uuid.size() - 1);
    driver.cuDeviceGetPCIBusId(gpu.busId.data(), static_cast<int>(gpu.busId.size()) - 1, device);
  }
  return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

}  // namespace

void runWorker(const std::string& driverPath) {
  ::prctl(PR_SET_NAME, "fargpu-worker");
  log("a worker could not start: {}", serveSession(driverPath).message);
  ::_exit(1);
}

int runProbe(const std::string& driverPath) {
  const auto report = std::make_unique<ProbeReport>();
  const Result<Driver> driver = Driver::load(driverPath);
  const CUresult result = driver ? listGpus(*driver, report->gpus) : CUDA_SUCCESS;
  const std::string problem = !driver                  ? driver.error().message
                              : result != CUDA_SUCCESS ? "the driver answered " + describe(result)
                                                       : "";
  problem.copy(report->problem.data(), report->problem.size() - 1);
  return sendPacket(kLedgerFd, bytesOf(*report)) ? 0 : 1;
}

}  // namespace fargpu::worker
