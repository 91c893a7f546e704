#include <cstdlib>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

int attribute(CUdevice_attribute which, CUdevice device = 0) {
  int value = -1;
  EXPECT_OK(cuDeviceGetAttribute(&value, which, device));
  return value;
}

[[noreturn]] void describeDevicesAndExit(const std::vector<std::pair<const char*, const char*>>& environment) {
  for (const auto& [name, value] : environment) setenv(name, value, 1);
  const char* status = nullptr;
  cuGetErrorName(cuInit(0), &status);
  std::string text = status;
  int count = 0;
  cuDeviceGetCount(&count);
  for (int device = 0; device < count; ++device) {
    size_t bytes = 0;
    cuDeviceTotalMem(&bytes, device);
    text += " bus" + std::to_string(attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device)) + "/sm" +
            std::to_string(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)) +
            std::to_string(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)) + "/" +
            std::to_string(bytes >> 20) + "M";
  }
  std::fprintf(stderr, "%s;", text.c_str());
  std::_Exit(0);
}

// The environment is read once, so each case needs a new process.
void expectDevices(const std::vector<std::pair<const char*, const char*>>& environment, const char* pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(describeDevicesAndExit(environment), testing::ExitedWithCode(0), pattern);
}

TEST(Settings, DefaultToOneDevice) { expectDevices({}, "CUDA_SUCCESS bus1/sm120/8192M;"); }

TEST(Settings, ComeFromTheEnvironment) {
  expectDevices({{"FARGPU_SOFT_DEVICES", "2"}, {"FARGPU_SOFT_CAPABILITY", "8.6"}, {"FARGPU_SOFT_MEMORY", "4G"}},
                "bus1/sm86/4096M bus2/sm86/4096M;");
}

TEST(Settings, NameABadValue) {
  expectDevices({{"FARGPU_SOFT_DEVICES", "0"}}, "FARGPU_SOFT_DEVICES is \"0\".*CUDA_ERROR_INVALID_VALUE;");
  expectDevices({{"FARGPU_SOFT_CAPABILITY", "86"}}, "FARGPU_SOFT_CAPABILITY is \"86\"");
  expectDevices({{"FARGPU_SOFT_MEMORY", "lots"}}, "FARGPU_SOFT_MEMORY is \"lots\"");
}

TEST(Settings, FollowCudaVisibleDevices) {
  const auto expectVisible = [](const char* list, const char* pattern) {
    expectDevices({{"FARGPU_SOFT_DEVICES", "3"}, {"CUDA_VISIBLE_DEVICES", list}}, pattern);
  };
  expectVisible("2,0,7,1", "SUCCESS bus3[^ ]* bus1[^ ]*;");
  expectVisible("GPU-01", "SUCCESS bus2[^ ]*;");
  expectVisible("GPU-0", "CUDA_ERROR_NO_DEVICE;");
  expectVisible("", "CUDA_ERROR_NO_DEVICE;");
}

TEST_F(SoftDevice, AnswersEveryAttributeAndNoOther) {
  for (int which = 1; which < CU_DEVICE_ATTRIBUTE_MAX; ++which) attribute(static_cast<CUdevice_attribute>(which));
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE), 32);
  int value = 0;
  EXPECT_EQ(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MAX, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 2), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(SoftDevice, IsFoundByItsBusId) {
  char id[16];
  CUdevice device = -1;
  ASSERT_OK(cuDeviceGetPCIBusId(id, sizeof id, 0));
  EXPECT_OK(cuDeviceGetByPCIBusId(&device, id));
  EXPECT_EQ(device, 0);
  EXPECT_EQ(cuDeviceGetByPCIBusId(&device, "7f:00.0"), CUDA_ERROR_INVALID_DEVICE);
}

}  // namespace
}  // namespace fargpu::soft
