#include <fmt/core.h>

#include <cstdlib>
#include <thread>

#include "api/hosted.h"
#include "backend/worker/visible_gpus.h"
#include "transport/base/mapping.h"
#include "transport/base/text.h"

namespace fargpu::worker {
namespace {

CUresult describeDevice(Job& job, CUdevice device, wire::InitializeResult::Device::Builder out) {
  const Driver& driver = job.driver();
  FARGPU_LET(name, driver.nameOf(device));
  FARGPU_LET(uuid, driver.uuidOf(device));
  std::size_t memory = 0;
  FARGPU_CHECK(driver.cuDeviceTotalMem_v2(&memory, device));
  Session& session = job.session();
  const Gpu* gpu = findGpu(session.setup.gpus, uuidText(bytesOf(uuid)));
  if (gpu == nullptr) return CUDA_ERROR_INVALID_DEVICE;  // The driver ignored CUDA_VISIBLE_DEVICES.
  std::unique_lock lock(session.mutex);
  if (session.gpus.size() == static_cast<std::size_t>(device)) {
    session.gpus.emplace_back(driver, session.quota, session.reserves, *gpu,
                              session.usage[gpu - session.setup.gpus.list.data()]);
  }
  lock.unlock();

  out.setName(name);
  out.setUuid(wire::toData(uuid));
  out.setMemory(job.session().quota.capTotal(memory));

  auto values = out.initAttributes(CU_DEVICE_ATTRIBUTE_MAX);
  auto known = out.initKnown(CU_DEVICE_ATTRIBUTE_MAX);
  for (unsigned i = 1; i < values.size(); ++i) {
    int value = 0;
    known.set(i, driver.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(i), device) == CUDA_SUCCESS);
    values.set(i, value);
  }
  return CUDA_SUCCESS;
}

// The program before this one may have ended, and its worker not quite yet.
CUresult takeSeat(Session& session) {
  if (const std::lock_guard lock(session.mutex); session.seat) return CUDA_SUCCESS;
  for (const auto deadline = Clock::now() + std::chrono::seconds(1); Clock::now() < deadline;) {
    if (std::shared_ptr<Counted> seat = Counted::take(session.quota, kPrograms, 1)) {
      const std::lock_guard lock(session.mutex);
      session.seat.swap(seat);
      return CUDA_SUCCESS;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return session.refuse(CUDA_ERROR_NO_DEVICE,
                        fmt::format("the invite's limit of {} sessions is reached; end a program, or ask for a larger "
                                    "--sessions. One that lost its connection counts for up to {} s",
                                    session.quota.limit(kPrograms), session.setup.lease.count()));
}

CuResult<CUcontext> createContext(Job& job, wire::OpenContext::Reader in) {
  const Driver& driver = job.driver();
  CUcontext context = nullptr;
  Job::forgetCurrentContext();
  if (in.getPrimary()) {
    FARGPU_CHECK(driver.cuDevicePrimaryCtxRetain(&context, in.getDevice()));
    return context;
  }
  FARGPU_LET(affinities, job.input<CUexecAffinityParam>(in.getAffinities()));
  const auto count = static_cast<int>(affinities.list.size());
  FARGPU_CHECK(count == 0 ? driver.cuCtxCreate_v2(&context, in.getFlags(), in.getDevice())
                          : driver.cuCtxCreate_v3(&context, affinities.as(), count, in.getFlags(), in.getDevice()));
  FARGPU_CHECK(driver.cuCtxPopCurrent_v2(&context));
  return context;
}

CUresult destroyContext(Session& session, const Object& context) {
  const auto handle = static_cast<CUcontext>(context.handle);
  session.mirrors.closeContext(handle);
  ++session.contextsClosed;
  if (!context.primary) return session.driver.cuCtxDestroy_v2(handle);
  return session.driver.cuDevicePrimaryCtxRelease_v2(context.device);  // Ours is the only reference.
}

CUresult addContext(Job& job, wire::OpenContext::Reader in) {
  FARGPU_LET(handle, createContext(job, in));
  const Object context{wire::ObjectKind::kContext, handle, in.getDevice(), in.getPrimary()};
  CUresult result = job.session().mirrors.openContext(handle);
  if (result == CUDA_SUCCESS) result = job.bind(in.getId(), context);
  if (result != CUDA_SUCCESS) destroyContext(job.session(), context);
  return result;
}

// The driver applies the program's choice of GPUs, so ordinals mean the same at both ends.
CUresult initializeDriver(Job& job, wire::Initialize::Reader in, wire::InitializeResult::Builder out) {
  const auto granted = std::make_unique<Gpus>(job.session().setup.gpus);
  const auto variables = in.getVariables();
  for (unsigned i = 0; i < std::min<std::size_t>(variables.size(), wire::kDriverVariables.size()); ++i) {
    if (variables[i].size() > 0) ::setenv(wire::kDriverVariables[i], variables[i].cStr(), 1);
    if (wire::kDriverVariables[i] == std::string_view("CUDA_DEVICE_ORDER") && variables[i] == "PCI_BUS_ID") {
      std::stable_sort(granted->list.begin(), granted->list.begin() + granted->count,
                       [](const Gpu& a, const Gpu& b) { return a.busId < b.busId; });
    }
  }
  const std::string visible = visibleGpus(*granted, in.hasVisibleDevices() ? in.getVisibleDevices().cStr() : nullptr);
  if (visible.empty()) return CUDA_ERROR_NO_DEVICE;
  FARGPU_CHECK(takeSeat(job.session()));
  ::setenv("CUDA_VISIBLE_DEVICES", visible.c_str(), 1);

  int count = 0;
  FARGPU_CHECK(job.driver().cuInit(0));
  FARGPU_CHECK(job.driver().cuDeviceGetCount(&count));
  auto devices = out.initDevices(count);
  for (int device = 0; device < count; ++device) FARGPU_CHECK(describeDevice(job, device, devices[device]));
  return CUDA_SUCCESS;
}

}  // namespace

// The window stays unmapped here, so a kernel that reaches into it faults and never reads the wrong bytes.
CUresult serve::hello(Job& job) {
  const auto in = job.body<wire::Hello>();
  if (!reserveAddresses(in.getWindowBase(), in.getWindowSize())) return CUDA_ERROR_ALREADY_MAPPED;
  std::unique_lock lock(job.session().mutex);
  job.session().window = {in.getWindowBase(), in.getWindowSize()};
  lock.unlock();
  const Driver& driver = job.driver();
  auto out = job.reply<wire::HelloResult>();
  out.setDriverVersion(driver.version);
  auto calls = out.initCalls(driver.present.size());
  for (unsigned id = 0; id < calls.size(); ++id) calls.set(id, driver.present[id] && generatedHandler(id) != nullptr);
  if (in.hasInitialize()) out.setFailure(initializeDriver(job, in.getInitialize(), out.initInitialized()));
  if (out.getFailure() != CUDA_SUCCESS) out.disownInitialized();
  return CUDA_SUCCESS;
}

CUresult serve::initialize(Job& job) {
  return initializeDriver(job, job.body<wire::Initialize>(), job.reply<wire::InitializeResult>());
}

CUresult serve::openContext(Job& job) {
  const auto in = job.body<wire::OpenContext>();
  Session& session = job.session();
  const wire::Id id = in.getId();
  FARGPU_LET(gpu, job.gpu(in.getDevice()));
  if (id == 0 || id >= wire::kFirstWorkerId || job.object(id)) return CUDA_ERROR_INVALID_HANDLE;
  std::size_t open = 0;
  for (const GpuUsage& each : session.usage) open += each.contexts;
  if (open >= kMaxContexts) {
    return session.refuse(CUDA_ERROR_OUT_OF_MEMORY,
                          fmt::format("a program may have {} contexts at once; destroy some", kMaxContexts));
  }
  if (!gpu->openContext(id)) return job.refuseOverLimit("another context");

  const CUresult result = addContext(job, in);
  if (result != CUDA_SUCCESS) gpu->closeContext(id);
  return result;
}

CUresult serve::closeContext(Job& job) {
  const wire::Id id = job.header().context;
  const std::optional<Object> object = job.object(id);
  if (!object || object->base != 0) return CUDA_ERROR_INVALID_CONTEXT;
  FARGPU_LET(gpu, job.gpu());
  const auto uncount = kj::defer([&] { gpu->closeContext(id); });
  job.session().completions.closeContext(id);
  job.session().uploads.closeContext(id);
  job.session().downloads.closeContext(id);
  FARGPU_TRY(job.release<CUcontext>(id));
  if (job.session().mirrors.holding()) job.driver().cuCtxSynchronize();  // Its kernels may be using a managed variable.
  return destroyContext(job.session(), *object);
}

CUresult hosted::cuCtxSetLimit(Job& job, CUlimit limit, size_t value) {
  if (!job.session().quota.limited()) return job.driver().cuCtxSetLimit(limit, value);
  FARGPU_LET(gpu, job.gpu());
  const wire::Id context = job.ownersHeader().context;
  if (!gpu->setLimit(context, limit, value)) return job.refuseOverLimit("a stack, heap or printf buffer of that size");
  const CUresult result = job.driver().cuCtxSetLimit(limit, value);
  if (std::size_t actual = 0; job.driver().cuCtxGetLimit(&actual, limit) == CUDA_SUCCESS)
    gpu->setLimit(context, limit, actual);
  return result;
}

CUresult hosted::cuGreenCtxDestroy(Job& job, CUgreenCtx hCtx) {
  ++job.session().contextsClosed;
  return job.driver().cuGreenCtxDestroy(hCtx);
}

}  // namespace fargpu::worker
