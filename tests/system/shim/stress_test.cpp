#include <dlfcn.h>
#include <nvml.h>

#include <fstream>
#include <future>
#include <random>

#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

constexpr std::size_t kBlockBytes = 640 * kKiB;

// A stream and its memory, which threads take turns at, with what that memory will hold once the stream has run.
struct Workplace {
  std::mutex mutex;
  CUstream stream = Gpu::newStream();
  CUdeviceptr block = Gpu::allocate(2 * kBlockBytes);
  Data model = pattern(2 * kBlockBytes, 0);
};

// One thread's random operations.
class Stressor {
 public:
  Stressor(const Gpu& gpu, std::uint64_t seed) : gpu_(gpu), random_(seed) {}

  void step(std::span<Workplace> places) {
    Workplace& place = places[random_() % places.size()];
    const std::size_t size = 1 + random_() % (random_() % 4 == 0 ? kBlockBytes - 1 : 2000);
    const std::size_t at = random_() % (kBlockBytes - size);
    std::unique_lock lock(place.mutex);
    switch (random_() % 7) {
      case 0:
        return upload(place, at, size);
      case 1:
        std::memset(&place.model[at], static_cast<std::uint8_t>(size), size);
        return MUST(cuMemsetD8Async(place.block + at, static_cast<std::uint8_t>(size), size, place.stream));
      case 2:
        std::memcpy(&place.model[kBlockBytes + at], &place.model[at], size);
        return MUST(cuMemcpyDtoDAsync(place.block + kBlockBytes + at, place.block + at, size, place.stream));
      case 3:
        return bounce(place, at, size, lock);
      case 4:
        EXPECT_SAME(Gpu::download(place.block + at, size, place.stream), std::span(place.model).subspan(at, size));
        return;
      default:
        return launch(place, at / 4 * 4);
    }
  }

 private:
  void upload(Workplace& place, std::size_t at, std::size_t size) {
    const Data data = pattern(size, random_());
    std::memcpy(&place.model[at], data.data(), size);
    MUST(cuMemcpyHtoDAsync(place.block + at, data.data(), size, place.stream));
  }

  void launch(Workplace& place, std::size_t at) {
    const unsigned words = 1U << random_() % 7;
    const auto value = static_cast<std::uint32_t>(random_());
    MUST(gpu_.fold(place.block + at, value, place.stream, words));
    for (std::uint8_t *word = &place.model[at], *end = word + sizeof value * words; word < end; word += sizeof value) {
      copyBytes(word, bytesOf(folded(loadAt<std::uint32_t>(word), value)));
    }
  }

  // Through pinned memory and, half of the time, back to another place. Other threads go on while we wait.
  void bounce(Workplace& place, std::size_t at, std::size_t size, std::unique_lock<std::mutex>& lock) {
    const Data expected(&place.model[at], &place.model[at + size]);
    MUST(cuMemcpyDtoHAsync(pinned_.data(), place.block + at, size, place.stream));
    if (random_() % 2 == 0) {
      MUST(cuMemcpyHtoDAsync(place.block + at / 2, pinned_.data(), size, place.stream));
      std::memcpy(&place.model[at / 2], expected.data(), size);
    }
    MUST(cuEventRecord(event_, place.stream));
    lock.unlock();
    const auto way = random_() % 4;
    MUST(way == 0   ? cuEventSynchronize(event_)
         : way == 1 ? pollUntilDone(cuEventQuery, event_)
         : way == 2 ? cuStreamSynchronize(place.stream)
                    : cuCtxSynchronize());
    EXPECT_SAME(pinned_.first(size), expected) << size << " bytes, awaited in way " << way;
  }

  const Gpu& gpu_;
  std::mt19937_64 random_;
  std::span<std::uint8_t> pinned_ = Gpu::pin(kBlockBytes);
  CUevent event_ = Gpu::newEvent();
};

class Stress : public ShimTest, public testing::WithParamInterface<unsigned> {};

TEST_P(Stress, RandomCopiesAndLaunchesFromFourThreadsMatchAModel) {
  std::array<Workplace, 3> places;
  for (Workplace& each : places) MUST(cuMemcpyHtoDAsync(each.block, each.model.data(), each.model.size(), each.stream));
  const auto start = [&](unsigned thread) {
    return std::async(std::launch::async, [&, thread] {
      enter();
      Stressor stressor(*this, 100 * GetParam() + thread);
      for (int i = 0; i < 1000 && !HasFailure(); ++i) stressor.step(places);
    });
  };
  for (auto& thread : std::array{start(0), start(1), start(2), start(3)}) thread.get();
  for (const Workplace& each : places) EXPECT_SAME(download(each.block, each.model.size(), each.stream), each.model);
}

INSTANTIATE_TEST_SUITE_P(Seed, Stress, testing::Values(1, 2, 3));

class Footprint : public ShimTest {
 protected:
  static std::size_t peakBytesOf(pid_t process) {
    std::ifstream status("/proc/" + std::to_string(process) + "/status");
    for (std::string word; status >> word;) {
      if (std::size_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes * kKiB;
    }
    throw std::runtime_error("the process has no peak");
  }

  // What the host counts, whatever the library in this process says.
  static std::size_t bytesOnHost() {
    static void* const nvml = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
    nvmlDevice_t device = nullptr;
    nvmlProcessInfo_t process{};
    unsigned count = 1;
#define NVML(function) reinterpret_cast<decltype(&(function))>(::dlsym(nvml, #function))
    EXPECT_EQ(NVML(nvmlInit_v2)(), NVML_SUCCESS);
    EXPECT_EQ(NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device), NVML_SUCCESS);
    EXPECT_EQ(NVML(nvmlDeviceGetComputeRunningProcesses_v3)(device, &count, &process), NVML_SUCCESS);
#undef NVML
    return process.usedGpuMemory;
  }
};

// The relay is the parent, `fargpu run`.
TEST_F(Footprint, LargeCopiesTakeLittleMemoryInTheProgramAndTheRelay) {
  constexpr std::size_t kBytes = 320 * kMiB, kPitch = 4 * kKiB;
  std::ofstream("/proc/self/clear_refs") << 5;  // Forgets the peak of any earlier test.
  const std::size_t before = peakBytesOf(::getpid());
  Data data(kBytes, 7);
  const CUdeviceptr device = allocate(kBytes);
  const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = data.data(),
                           .srcPitch = kPitch,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = device,
                           .dstPitch = kPitch,
                           .WidthInBytes = kPitch - 1,
                           .Height = kBytes / kPitch};
  MUST(cuMemcpyHtoD(device, data.data(), kBytes));
  std::ranges::fill(data, 8);
  MUST(cuMemcpy2D(&rows));
  MUST(cuMemcpyDtoH(data.data(), device, kBytes));
  EXPECT_EQ(data[kBytes - 2], 8);
  EXPECT_EQ(data[kBytes - 1], 7);
  EXPECT_LT(peakBytesOf(::getpid()), before + kBytes + 96 * kMiB);
  EXPECT_LT(peakBytesOf(::getppid()), 128 * kMiB);
}

// The launcher's time-out catches blocks that stay.
TEST_F(Footprint, BlocksThatAreKeptGoBackWhileTheProgramMakesNoCall) {
  for (int i = 0; i < 3; ++i) {
    CUdeviceptr pooled = 0;
    MUST(cuMemAllocAsync(&pooled, 20 * kMiB, nullptr));
    MUST(cuMemFreeAsync(pooled, nullptr));
    MUST(cuMemFree(allocate(10 * kMiB)));
  }
  while (bytesOnHost() >= kMiB) ::usleep(50'000);
  allocate(3 * kMiB);
  EXPECT_GE(bytesOnHost(), 3 * kMiB);
}

}  // namespace
}  // namespace fargpu::test
