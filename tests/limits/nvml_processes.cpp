// Added to the software device's NVML: the processes that the file TEST_NVML_PROCESSES lists, each as its GPU, its id
// and its MiB, or -1 if they are unknown. A GPU of -1 makes the call hang. Each reading is announced on stderr.
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <iostream>

#include "transport/wire/nvml_api.h"

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* infoCount,
                                                     nvmlProcessInfo_t* infos) {
  const std::intptr_t index = reinterpret_cast<std::intptr_t>(device) - 1;
  std::ifstream file(std::getenv("TEST_NVML_PROCESSES"));
  if (index == 0) std::cerr << "NVML is read\n";
  *infoCount = 0;
  unsigned pid = 0;
  for (long long gpu = 0, mebibytes = 0; file >> gpu >> pid >> mebibytes;) {
    if (gpu < 0) ::pause();
    const long long bytes = mebibytes < 0 ? NVML_VALUE_NOT_AVAILABLE : mebibytes << 20;
    if (gpu == index) infos[(*infoCount)++] = {pid, static_cast<unsigned long long>(bytes)};
  }
  return NVML_SUCCESS;
}
