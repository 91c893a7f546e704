#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

// A death test runs the whole test again in a new process, which here is the importer. It inherits the exporter's
// descriptors, and its handles through the environment.
class Sharing : public SoftDevice {
 protected:
  static constexpr const char* kVariable = "SOFTGPU_TEST_HANDLES";

  void TearDown() override {
    unsetenv(kVariable);
    SoftDevice::TearDown();
  }

  template <typename Handles, typename Importer>
  static void runImporter(Handles handles, const Importer& importer) {
    auto* bytes = reinterpret_cast<unsigned char*>(&handles);
    std::string text;
    for (size_t at = 0; at < sizeof handles; ++at)
      text += {static_cast<char>('a' + bytes[at] / 16), static_cast<char>('a' + bytes[at] % 16)};
    setenv(kVariable, text.c_str(), 0);
    text = std::getenv(kVariable);
    for (size_t at = 0; at < sizeof handles; ++at) bytes[at] = (text[2 * at] - 'a') * 16 + text[2 * at + 1] - 'a';
    const auto importAndExit = [&] {
      importer(handles);
      std::_Exit(HasFailure() ? 1 : 0);
    };
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(importAndExit(), testing::ExitedWithCode(0), "");
  }
};

TEST_F(Sharing, LetsAnotherProcessUseMemoryAndWaitForAnEvent) {
  ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);  // As in a worker.
  const CUdeviceptr block = upload(std::vector{1, 0});
  CUevent event = newEvent(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  CUstream stream = newStream();
  std::pair<CUipcMemHandle, CUipcEventHandle> exported;
  ASSERT_OK(cuIpcGetMemHandle(&exported.first, block));
  ASSERT_OK(cuIpcGetEventHandle(&exported.second, event));
  ASSERT_OK(cuStreamWaitValue32(stream, block + 4, 1, CU_STREAM_WAIT_VALUE_EQ));
  EXPECT_OK(launch(apiKernel("append"), {.stream = stream}, block, 2));
  EXPECT_OK(cuEventRecord(event, stream));

  runImporter(exported, [](const auto& handles) {
    CUdeviceptr opened = 0;
    CUdeviceptr again = 0;
    CUevent theirs = nullptr;
    CUstream own = newStream();
    ASSERT_OK(cuIpcOpenMemHandle(&opened, handles.first, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    ASSERT_OK(cuIpcOpenMemHandle(&again, handles.first, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EXPECT_EQ(again, opened);
    ASSERT_OK(cuIpcOpenEventHandle(&theirs, handles.second));
    EXPECT_EQ(cuEventQuery(theirs), CUDA_ERROR_NOT_READY);
    ASSERT_OK(cuStreamWaitEvent(own, theirs, 0));
    ASSERT_OK(launch(apiKernel("append"), {.stream = own}, opened, 3));
    ASSERT_OK(cuMemsetD32(opened + 4, 1, 1));
    ASSERT_OK(cuStreamSynchronize(own));
    CUipcMemHandle damaged = handles.first;
    damaged.reserved[10] ^= 1;
    EXPECT_EQ(cuIpcOpenMemHandle(&again, damaged, 0), CUDA_ERROR_INVALID_HANDLE);
  });
  EXPECT_EQ(download(block, 1)[0], 123);
  EXPECT_OK(cuMemsetD32(block + 4, 1, 1));  // In case the importer failed.
  CUdeviceptr own = 0;
  EXPECT_EQ(cuIpcOpenMemHandle(&own, exported.first, 0), CUDA_ERROR_INVALID_CONTEXT);
  prctl(PR_SET_DUMPABLE, 1);
}

TEST_F(Sharing, CountsOpensAndCloses) {
  CUipcMemHandle exported{};
  ASSERT_OK(cuIpcGetMemHandle(&exported, upload(std::vector{6})));
  runImporter(exported, [](const CUipcMemHandle& handle) {
    CUdeviceptr opened = 0;
    for (int round = 0; round < 2; ++round) ASSERT_OK(cuIpcOpenMemHandle(&opened, handle, 0));
    EXPECT_EQ(cuMemFree(opened), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cuIpcCloseMemHandle(opened));
    EXPECT_EQ(download(opened, 1)[0], 6);
    EXPECT_OK(cuIpcCloseMemHandle(opened));
    EXPECT_EQ(cuIpcCloseMemHandle(opened), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST_F(Sharing, CarriesAPoolAndItsPointers) {
  constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, kFile, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  std::pair<int, CUmemPoolPtrExportData> exported;
  ASSERT_OK(cuMemPoolCreate(&pool, &properties));
  ASSERT_OK(cuMemAllocFromPoolAsync(&block, 4, pool, nullptr));
  ASSERT_OK(cuMemPoolExportToShareableHandle(&exported.first, pool, kFile, 0));
  ASSERT_OK(cuMemPoolExportPointer(&exported.second, block));
  fcntl(exported.first, F_SETFD, 0);
  runImporter(exported, [](auto handles) {
    CUmemoryPool imported = nullptr;
    CUdeviceptr opened = 0;
    ASSERT_OK(
        cuMemPoolImportFromShareableHandle(&imported, reinterpret_cast<void*>(std::intptr_t{handles.first}), kFile, 0));
    EXPECT_EQ(cuMemAllocFromPoolAsync(&opened, 4, imported, nullptr), CUDA_ERROR_INVALID_VALUE);
    ASSERT_OK(cuMemPoolImportPointer(&opened, imported, &handles.second));
    ASSERT_OK(launch(apiKernel("append"), {}, opened, 7));
    ASSERT_OK(cuMemFreeAsync(opened, nullptr));
    ASSERT_OK(cuCtxSynchronize());
  });
  close(exported.first);
  EXPECT_EQ(download(block, 1)[0], 7);
  EXPECT_OK(cuMemFree(block));
}

}  // namespace
}  // namespace fargpu::soft
