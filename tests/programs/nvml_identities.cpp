// NVML works by itself, refuses bad calls, leaves CUDA usable in a forked child, and names each GPU as CUDA does.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "management.h"

namespace {

using Text = std::array<char, 96>;

void initializationIsCounted() {
  unsigned count = 0;
  EXPECT_EQ(NVML(nvmlDeviceGetCount_v2, &count), NVML_ERROR_UNINITIALIZED);
  CUDA(NVML(nvmlInit_v2));
  CUDA(NVML(nvmlInit_v2));
  CUDA(NVML(nvmlShutdown));
  CUDA(NVML(nvmlDeviceGetCount_v2, &count));
  EXPECT(count > 0);
  CUDA(NVML(nvmlShutdown));
  EXPECT_EQ(NVML(nvmlDeviceGetCount_v2, &count), NVML_ERROR_UNINITIALIZED);
  CUDA(NVML(nvmlInit_v2));
}

void badCallsAreRefused() {
  nvmlDevice_t gpu = nullptr;
  EXPECT_EQ(NVML(nvmlDeviceGetHandleByIndex_v2, 1000, &gpu), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(NVML(nvmlDeviceGetHandleByUUID, "GPU-12345678-1234-1234-1234-123456789abc", &gpu), NVML_ERROR_NOT_FOUND);
  CUDA(NVML(nvmlDeviceGetHandleByIndex_v2, 0, &gpu));
  Text uuid{};
  EXPECT_EQ(NVML(nvmlDeviceGetUUID, gpu, uuid.data(), 4), NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(NVML(nvmlDeviceGetMemoryInfo, gpu, nullptr), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT(std::strlen(NVML(nvmlErrorString, NVML_ERROR_NOT_FOUND)) > 0);
}

void aForkedChildCanUseCuda() {
  const pid_t child = ::fork();
  if (child == 0) std::_Exit(DRIVER(cuInit, 0));
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void identitiesAgreeWithCuda() {
  int count = 0;
  CUDA(DRIVER(cuInit, 0));
  CUDA(DRIVER(cuDeviceGetCount, &count));
  for (CUdevice device = 0; device < count; ++device) {
    Text bus{}, name{}, nvmlName{}, nvmlUuid{};
    CUuuid uuid{};
    CUDA(DRIVER(cuDeviceGetPCIBusId, bus.data(), bus.size(), device));
    CUDA(DRIVER(cuDeviceGetName, name.data(), name.size(), device));
    CUDA(DRIVER(cuDeviceGetUuid, &uuid, device));

    nvmlDevice_t byBus = nullptr, byUuid = nullptr;
    CUDA(NVML(nvmlDeviceGetHandleByPciBusId_v2, bus.data(), &byBus));
    CUDA(NVML(nvmlDeviceGetName, byBus, nvmlName.data(), nvmlName.size()));
    CUDA(NVML(nvmlDeviceGetUUID, byBus, nvmlUuid.data(), nvmlUuid.size()));
    CUDA(NVML(nvmlDeviceGetHandleByUUID, nvmlUuid.data(), &byUuid));
    EXPECT(byUuid == byBus);
    EXPECT(std::string(name.data()) == nvmlName.data());

    std::string digits = nvmlUuid.data() + std::strlen("GPU-");
    std::erase(digits, '-');
    for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
      EXPECT_EQ(std::stoi(digits.substr(2 * i, 2), nullptr, 16), static_cast<unsigned char>(uuid.bytes[i]));
    }
    std::printf("%s, %s, %s\n", name.data(), bus.data(), nvmlUuid.data());
  }
}

}  // namespace

int main() {
  RUN(initializationIsCounted);
  RUN(badCallsAreRefused);
  RUN(aForkedChildCanUseCuda);
  RUN(identitiesAgreeWithCuda);
}
