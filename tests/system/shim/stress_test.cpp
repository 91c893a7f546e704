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

}  // namespace
}  // namespace fargpu::test
