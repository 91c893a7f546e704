#include <fmt/core.h>
#include <sys/prctl.h>

#include <csignal>

#include "backend/sandbox/sandbox.h"
#include "backend/worker/lanes.h"
#include "backend/worker/scheduler.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/rdma/rdma.h"

namespace fargpu::worker {
namespace {

using namespace std::chrono_literals;

// A relay that is alive reconnects at once.
constexpr Clock::duration kLeaseAfterClose = 5s;

// The listener keeps a worker waiting, so all that comes before its Setup costs a session no time.
Error serveSession(const std::string& driverPath) {
  FARGPU_LET(channel, Channel::map(Fd(kRingsFd).get()));
  FARGPU_LET(controlBell, localPair());
  FARGPU_LET(bulkBell, localPair());
  Endpoint endpoint(std::move(channel), std::move(controlBell[0]), std::move(bulkBell[0]));
  reserveUrings(2 * kLaneCount);  // A lane's next connection is made before its last is dropped.
  Setup setup;
  FARGPU_TRY(sharedKeySession(Role::kServer, setup.sessionKey));  // Starts OpenSSL.

  Result<std::vector<Fd>> shared = receivePacket(kLedgerFd, mutableBytesOf(setup), kForever);
  if (!shared) ::_exit(kFailed);  // The listener has gone.
  FARGPU_LET(usage, Mapping::shared(shared->at(0).get(), sizeof(Usage)));
  Shelves shelves(setup.hasDataStore ? std::move(shared->at(1)) : Fd(),
                  setup.hasModuleStore ? std::move(shared->back()) : Fd());
  FARGPU_LET(driver, Driver::load(driverPath));
  Nvml nvml(driverPath);  // Now, since the path may be closed to an unprivileged user.
  if (setup.dropPrivileges) {
    FARGPU_TRY(sandbox::confine({.hidden = {setup.home.data()},
                                 .folder = setup.folder.data(),
                                 .sharedMemory = setup.sharedMemory.data(),
                                 .rdma = rdma::hasDevice()}));
  }
  FARGPU_TRY(DeviceOutput::capture());

  Pump::Options options{.lease = setup.lease, .leaseAfterClose = kLeaseAfterClose};
  Pump control(endpoint.channel(), kControlLane, std::move(controlBell[1]), options);
  options.shelves = &shelves;
  Pump bulk(endpoint.channel(), kBulkLane, std::move(bulkBell[1]), options);
  Lanes lanes(setup, *reinterpret_cast<Usage*>(usage.data()), endpoint, {&control, &bulk});

  Session session(driver, nvml, setup, *reinterpret_cast<Usage*>(usage.data()), endpoint);
  Scheduler scheduler(session, control);
  std::thread([&] { lanes.accept([&] { scheduler.end(session.usage.farewell.data()); }); }).detach();
  std::thread([&] {
    Error problem = bulk.run();
    while (awaitsConnection(bulk)) problem = bulk.run();
    scheduler.end(problem.message);
  }).detach();
  scheduler.run();
}

CUresult listGpus(const Driver& driver, Gpus& gpus) {
  int count = 0;
  gpus.cudaVersion = driver.version;
  FARGPU_CHECK(driver.cuInit(0));
  FARGPU_CHECK(driver.cuDeviceGetCount(&count));
  for (CUdevice device = 0; device < std::min<int>(count, kMaxGpus); ++device) {
    FARGPU_LET(name, driver.nameOf(device));
    FARGPU_LET(uuid, driver.uuidOf(device));
    Gpu& gpu = gpus.list[gpus.count++];
    name.copy(gpu.name.data(), gpu.name.size() - 1);
    uuidText(bytesOf(uuid)).copy(gpu.uuid.data(), gpu.uuid.size() - 1);
    driver.cuDeviceGetPCIBusId(gpu.busId.data(), static_cast<int>(gpu.busId.size()) - 1, device);
    FARGPU_CHECK(driver.cuDeviceTotalMem_v2(&gpu.memory, device));
    int processors = 0, threads = 0;
    driver.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    gpu.residentThreads = static_cast<std::uint64_t>(processors) * threads;
  }
  return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

// Until the listener has no more questions.
int reportProcesses(const std::string& driverPath, Gpus& gpus) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // NVML may hang.
  Nvml nvml(driverPath);
  while (sendPacket(kLedgerFd, bytesOf(*nvml.listProcesses(gpus))) &&
         receivePacket(kLedgerFd, mutableBytesOf(gpus), kForever)) {
  }
  return 0;
}

}  // namespace

void runWorker(const std::string& driverPath) {
  ::prctl(PR_SET_NAME, "fargpu-worker");
  log("a worker could not start: {}", serveSession(driverPath).message);
  ::_exit(kFailed);
}

int runProbe(const std::string& driverPath) {
  const auto report = std::make_unique<ProbeReport>();
  if (!receivePacket(kLedgerFd, mutableBytesOf(report->gpus), kForever)) return 1;
  if (report->gpus.count != 0) return reportProcesses(driverPath, report->gpus);
  const Result<Driver> driver = Driver::load(driverPath);
  const CUresult result = driver ? listGpus(*driver, report->gpus) : CUDA_SUCCESS;
  const std::string problem = !driver                  ? driver.error().message
                              : result != CUDA_SUCCESS ? "the driver answered " + describe(result)
                                                       : "";
  problem.copy(report->problem.data(), report->problem.size() - 1);
  return sendPacket(kLedgerFd, bytesOf(*report)) ? 0 : 1;
}

}  // namespace fargpu::worker
