#include <cstdlib>

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "transport/base/log.h"

namespace fargpu::shim {
namespace {

// What the GPU may well have, but a program cannot use through us.
constexpr CUdevice_attribute kMissingFeatures[] = {
    CU_DEVICE_ATTRIBUTE_INTEGRATED,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
};

// As much of it as any of the driver's settings needs.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::string(value, ::strnlen(value, 64)) : "";
}

// Takes the two locks in their order.
Lock lockStartUp(Call& call) {
  return call.unlocked([&] { return Lock(call.process().startUp); });
}

Device describe(wire::InitializeResult::Device::Reader found) {
  Device device{found.getName().cStr(), wire::fromData<CUuuid>(found.getUuid()), found.getMemory()};
  const auto values = found.getAttributes();
  const auto known = found.getKnown();
  device.attributes.resize(CU_DEVICE_ATTRIBUTE_MAX);
  for (unsigned i = 0; i < std::min<std::size_t>({values.size(), known.size(), device.attributes.size()}); ++i) {
    if (known[i]) device.attributes[i] = values[i];
  }
  for (const CUdevice_attribute missing : kMissingFeatures) device.attributes[missing] = 0;
  device.attributes[CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES] =
      device.attribute(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES) & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return device;
}

CUresult takeDevices(Client& client, wire::InitializeResult::Reader reply) {
  for (const auto found : reply.getDevices()) {
    Device device = describe(found);
    device.primary = client.make<CUcontext>();
    device.primary->device = static_cast<CUdevice>(client.devices.size());
    device.primary->primary = true;
    FARGPU_CHECK(client.add(device.primary));
    client.devices.push_back(std::move(device));
  }
  return CUDA_SUCCESS;
}

DriverSettings currentSettings() {
  DriverSettings settings;
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) settings.visibleDevices = visible;
  for (const char* name : wire::kDriverVariables) settings.variables.push_back(variable(name));
  return settings;
}

void writeSettings(wire::Initialize::Builder out, const DriverSettings& settings) {
  if (settings.visibleDevices) out.setVisibleDevices(*settings.visibleDevices);
  auto variables = out.initVariables(settings.variables.size());
  for (unsigned i = 0; i < variables.size(); ++i) variables.set(i, settings.variables[i]);
}

// The greeting also starts the driver, which saves cuInit a round trip.
CUresult greet(Call& call) {
  const DriverSettings& settings = call.process().greetedWith = currentSettings();
  Client& client = call.client();
  while (const auto window = client.memory.proposeWindow()) {
    Request request(call, wire::Message::HELLO);
    auto body = request.body<wire::Hello>();
    body.setWindowBase(*window);
    body.setWindowSize(AddressSpace::kWindowBytes);
    if (settings.visibleDevices.value_or("").size() < wire::kMaxNameBytes)
      writeSettings(body.initInitialize(), settings);
    const CUresult result = request.ask();
    if (result == CUDA_ERROR_ALREADY_MAPPED) continue;
    FARGPU_CHECK(result);
    const auto reply = request.reply<wire::HelloResult>();
    client.driverVersion = std::min(reply.getDriverVersion(), CUDA_VERSION);
    for (const bool known : reply.getCalls()) client.hostCalls.push_back(known);
    client.failureToInitialize = static_cast<CUresult>(reply.getFailure());
    return takeDevices(client, reply.getInitialized());
  }
  call.process().whyNotConnected =
      "cannot reserve 64 GiB of addresses for pinned memory; lift `ulimit -v`, or under AddressSanitizer set "
      "ASAN_OPTIONS=protect_shadow_gap=0";
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult openSession(Call& call) {
  Process& process = call.process();
  auto endpoint = call.unlocked(Session::openEndpoint);
  if (!endpoint) {
    process.whyNotConnected = endpoint.error().message;
    return CUDA_ERROR_NO_DEVICE;
  }
  process.client = std::make_unique<Client>(std::move(*endpoint));
  process.connected = kSessionLost;  // This stands if the greeting throws.
  return greet(call);
}

// Tries once, so that a host that is down costs one time-out.
CUresult connect(Call& call) {
  Process& process = call.process();
  if (process.forkedAfterInit) return CUDA_ERROR_NOT_INITIALIZED;
  if (!process.connected) process.connected = openSession(call);
  return *process.connected;
}

CUresult initialize(Call& call) {
  Process& process = call.process();
  const DriverSettings settings = currentSettings();
  if (process.connected == CUDA_SUCCESS && settings != process.greetedWith) {  // A driver reads them only once.
    process.client = nullptr;
    process.connected.reset();
  }
  if (const CUresult result = connect(call); result != CUDA_SUCCESS) {
    if (!process.whyNotConnected.empty()) log("no GPU: {}", process.whyNotConnected);
    return result;
  }
  Client& client = call.client();
  FARGPU_CHECK(client.failureToInitialize);
  if (client.devices.empty()) {
    if (settings.visibleDevices) FARGPU_CHECK(checkName(settings.visibleDevices->c_str()));
    Request request(call, wire::Message::INITIALIZE);
    writeSettings(request.body<wire::Initialize>(), settings);
    FARGPU_CHECK(request.ask());
    FARGPU_CHECK(takeDevices(client, request.reply<wire::InitializeResult>()));
  }

  client.launchBlocking = std::atoi(variable("CUDA_LAUNCH_BLOCKING").c_str()) != 0;
  std::atexit([] { Process::get().exiting = true; });
  return CUDA_SUCCESS;
}

}  // namespace

CUresult front::cuInit(Call& call, unsigned Flags) {
  if (Flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock startUp = lockStartUp(call);
  std::optional<CUresult>& initialized = call.process().initialized;
  if (!initialized) initialized = initialize(call);
  return *initialized;
}

// With no host we give our own version, so that the runtime goes on to cuInit, which says what is wrong.
CUresult front::cuDriverGetVersion(Call& call, int* driverVersion) {
  const Lock startUp = lockStartUp(call);
  return store(driverVersion, connect(call) == CUDA_SUCCESS ? call.client().driverVersion : CUDA_VERSION);
}

// Whatever the host's default is: eager loading sends cuBLAS's 186 MB of images when a handle is created.
CUresult front::cuModuleGetLoadingMode(Call&, CUmoduleLoadingMode* mode) {
  return store(mode, variable("CUDA_MODULE_LOADING") == "EAGER" ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING);
}

}  // namespace fargpu::shim
