// Start-up, devices and contexts.
#include <gtest/gtest.h>

#include <filesystem>

#include "tests/crossing/objects.h"
#include "tests/support/rig.h"

namespace fargpu::test::crossing {
namespace {

// A process gets one answer, so each run starts another. The failures' codes fit an exit status.
CASE("cuInit") {
  trial.call = [](const char* const*) {
    return static_cast<CUresult>(run({std::filesystem::read_symlink("/proc/self/exe"), "cuInit"}).status);
  };
  forwardsAs({0}, {{"cuInit", {0}, ignored()}});
}

CASE("cuDriverGetVersion") { answers({out(kDriverVersion)}); }
CASE("cuGetErrorName") { answers({CUDA_ERROR_OUT_OF_MEMORY, out(in("CUDA_ERROR_OUT_OF_MEMORY"))}); }
CASE("cuGetErrorString") { answers({CUDA_ERROR_OUT_OF_MEMORY, out(in("out of memory"))}); }
CASE("cuModuleGetLoadingMode") { answers({out(CU_MODULE_LAZY_LOADING)}); }

CASE("cuGetProcAddress", "cuGetProcAddress_v2") {
  answers({in("cuMemcpyHtoD"), out(&cuMemcpyHtoD_v2_ptds), 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
           ifTaken("symbolStatus", out(CU_GET_PROC_ADDRESS_SUCCESS))});
}

CASE("cuGetExportTable") {  // The one that the runtime asks for first.
  answers({out(in(unknown())), in(Data::raw("\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9"))});
}

CASE("cuDeviceGet") { answers({out(2), 2}); }
CASE("cuDeviceGetCount") { answers({out(kDevices)}); }
CASE("cuDeviceGetName") { answers({out(deviceName(2)), deviceName(2).size() + 1, 2}); }
CASE("cuDeviceGetUuid_v2") { answers({out(Data::raw(deviceUuid(2))), 2}); }
CASE("cuDeviceTotalMem_v2") { answers({out(deviceBytes(2)), 2}); }

CASE("cuDeviceGetAttribute") {
  for (const int attribute : {1, int{CU_DEVICE_ATTRIBUTE_WARP_SIZE}, int{CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH}})
    answers({out(deviceAttribute(attribute, 2)), attribute, 2});
  answers({out(0), CU_DEVICE_ATTRIBUTE_INTEGRATED, 2});  // No GPU is, to a program on another machine.
}

CASE("cuDeviceComputeCapability") {
  answers({out(deviceAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 2)),
           out(deviceAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 2)), 2});
}

CASE("cuDeviceGetPCIBusId") {
  const std::string id = someText();
  forwardsAs({out(id), id.size() + 1, 2}, {{"cuDeviceGetPCIBusId", {out(id), unknown(), 2}}});
}

// The driver checks the question, but the program's processor is not on the GPU's bus.
CASE("cuDeviceGetHostAtomicCapabilities") {
  const Token operations = in(noise(3 * sizeof(CUatomicOperation)));
  answers({out(list({0U, 0U, 0U})), operations, 3, 2},
          {{"cuDeviceGetHostAtomicCapabilities", {out(noise(3 * sizeof(unsigned))), operations, 3, 2}}});
}

CASE("cuDeviceRegisterAsyncNotification") {
  const CUasyncCallback notified = [](CUasyncNotificationInfo* info, void* data, CUasyncCallbackHandle handle) {
    tellOfCallback(list({*info, data, handle}));
  };
  const Token function = twoSided(wordOf(notified), 0), data = twoSided(any<std::uint64_t>(), 0), made = handle();
  if (!forwards({1, function, data, out(made)})) return;
  const Data info = sample<CUasyncNotificationInfo>();
  atDriver([&](Visit& call) {
    call.tell(
        {Step::kInvoke, {inDriver(function), call.place(info.bytes, info.size()), inDriver(data), inDriver(made)}});
  });
  expectCallback(list({info, inProgram(data), inProgram(made)}));
  tryHandle("CUasyncCallbackHandle", made);
}

CASE("cuLogsRegisterCallback") {
  const CUlogsCallback logged = [](void* data, CUlogLevel level, char* message, std::size_t length) {
    tellOfCallback(list({data, level, std::string(message, length)}));
  };
  const Token function = twoSided(wordOf(logged), 0), data = twoSided(any<std::uint64_t>(), 0), made = handle();
  if (!forwards({function, data, out(made)})) return;
  const std::string text = someText();
  atDriver([&](Visit& call) {
    call.tell({Step::kInvoke,
               {inDriver(function), inDriver(data), CU_LOG_LEVEL_WARNING, call.place(text, text.size()), text.size()}});
  });
  expectCallback(list({inProgram(data), CU_LOG_LEVEL_WARNING, text}));
  tryHandle("CUlogsCallbackHandle", made);
}

CASE("cuLogsDumpToFile") {
  const std::string path = fileWith(""), text = someText();
  const Token iterator = inout(sample<CUlogIterator>(), sample<CUlogIterator>());
  const Data flags = sample<unsigned>();
  if (forwardsAs({iterator, in(path), flags},
                 {{"cuLogsDumpToMemory", {iterator, out(text), inout(unknown(), text.size()), flags}}})) {
    EXPECT_EQ(readFile(path), text);
  }
}

// A primary context that no other case leaves open. Ours is the worker's only reference, so a reset releases it.
class Primary {
 public:
  static constexpr CUdevice kDevice = kDevices - 1;

  Primary() = default;
  Primary(const Primary&) = delete;
  ~Primary() {
    while (cuDevicePrimaryCtxRelease_v2(kDevice) == CUDA_SUCCESS) {
    }
  }

  static Token retain() {
    const Token context = handle();
    prepare("cuDevicePrimaryCtxRetain", {out(context), kDevice});
    return context;
  }
};

CASE("cuDevicePrimaryCtxRetain") {
  const Primary primary;
  forwards({out(fresh("CUcontext")), Primary::kDevice});
}

CASE("cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2") {
  const Primary primary;
  forwardsAs({Primary::kDevice}, {{"cuDevicePrimaryCtxRelease_v2", {Primary::kDevice}, Primary::retain()}});
}

CASE("cuDevicePrimaryCtxGetState") {
  const Primary primary;
  prepare("cuDevicePrimaryCtxSetFlags_v2", {Primary::kDevice, kTrialFlags});
  answers({Primary::kDevice, out(kTrialFlags), out(0)});
  Primary::retain();
  answers({Primary::kDevice, out(kTrialFlags), out(1)});
}

CASE("cuCtxCreate_v2") { forwards({out(fresh("CUcontext")), CU_CTX_SCHED_SPIN, device()}); }

CASE("cuCtxCreate_v3", "cuCtxCreate_v4") {
  const Token made = out(fresh("CUcontext")), affinities = in(noise(2 * sizeof(CUexecAffinityParam)));
  const Arguments arguments{made, affinities, 2, CU_CTX_SCHED_SPIN, 1};
  forwardsAs(named("_v3") ? arguments : Arguments{made, in(CUctxCreateParams{affinities, 2}), CU_CTX_SCHED_SPIN, 1},
             {{"cuCtxCreate_v3", arguments}});
}

CASE("cuCtxDestroy_v2", "cuCtxDetach") {
  const Token context = makeContext();
  prepareAs("cuCtxPushCurrent_v2", {context}, {});
  forwardsAs({context}, {{"cuCtxDestroy_v2", {context}, context}});
}

CASE("cuCtxAttach") {
  answers({out(trial.context), 0});
  prepareAs("cuCtxDetach", {trial.context}, {});
  atDriver({});
}

CASE("cuCtxPushCurrent_v2", "cuCtxSetCurrent") {
  const Token context = makeContext();
  answers({context});
  atDriver({}, context);
}

CASE("cuCtxPopCurrent_v2") {
  const Token context = makeContext();
  prepareAs("cuCtxPushCurrent_v2", {context}, {});
  atDriver({}, context);
  answers({out(context)});
  atDriver({});
}

CASE("cuCtxGetCurrent") { answers({out(trial.context)}); }
CASE("cuCtxGetDevice", "cuCtxGetDevice_v2") { answers({out(kTrialDevice), ifTaken("ctx", trial.context)}); }
CASE("cuCtxGetFlags") { answers({out(kTrialFlags)}); }
CASE("cuCtxGetApiVersion") { answers({trial.context, out(3020U)}); }

CASE("cuCtxGetId") {
  const Token id = unknown(), other = unknown();
  answers({trial.context, out(id)});
  answers({nullptr, out(id)});
  answers({makeContext(), out(other)});
  EXPECT_NE(inProgram(id), inProgram(other));
}

CASE("cuCtxSynchronize", "cuCtxSynchronize_v2") {
  keepBusy(make("CUstream"));
  forwardsAs({ifTaken("ctx", trial.context)}, {{"cuCtxSynchronize", {}}});
}

CASE("cuGreenCtxCreate") {
  const Arguments arguments{out(fresh("CUgreenCtx")), make("CUdevResourceDesc"), device(), sample<unsigned>()};
  forwardsAs(arguments, {{"cuGreenCtxCreate", arguments, ignored()}});
}

// The driver is asked when the green context is created.
CASE("cuCtxFromGreenCtx") {
  const Token context = fresh("CUcontext");
  answers({out(context), makeGreenContext(context)});
}

CASE("cuGreenCtxStreamCreate") {
  const Token context = handle();
  const Arguments arguments{out(fresh("CUstream")), makeGreenContext(context), CU_STREAM_NON_BLOCKING, -3};
  forwardsAs(arguments, {{"cuGreenCtxStreamCreate", arguments, context}});
}

}  // namespace
}  // namespace fargpu::test::crossing
