#include "tests/support/expect.h"
#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

// One for each way that a download travels: by the control lane, by the bulk lane, and too large to be staged.
constexpr std::size_t kDownloadSizes[] = {64 * kKiB, 5 * kMiB, 33 * kMiB};

class CopiesAround : public ShimTest, public testing::WithParamInterface<std::size_t> {
 protected:
  // Copies to and from odd addresses, and checks that the bytes on either side are left alone.
  void expectRoundTrips(std::span<std::uint8_t> host) {
    const CUdeviceptr device = allocate(host.size());
    const Data data = pattern(host.size(), 1);
    CUstream stream = newStream();
    for (const std::size_t size : {GetParam() - 1, GetParam(), GetParam() + 1}) {
      copyBytes(host.data(), std::as_bytes(std::span(data)));
      MUST(cuMemsetD8Async(device, 0xd0, host.size(), stream));
      MUST(cuMemcpyHtoDAsync(device + 1, &host[1], size, stream));
      MUST(cuStreamSynchronize(stream));
      EXPECT_EQ(download(device, 1)[0], 0xd0);
      EXPECT_EQ(download(device + size + 1, 1)[0], 0xd0);

      std::memset(host.data(), 0x40, host.size());
      MUST(cuMemcpyDtoHAsync(&host[1], device + 1, size, stream));
      MUST(cuStreamSynchronize(stream));
      EXPECT_SAME(host.subspan(1, size), std::span(data).subspan(1, size)) << size;
      EXPECT_EQ(host[0], 0x40);
      EXPECT_EQ(host[size + 1], 0x40);
    }
  }
};

TEST_P(CopiesAround, Pageable) {
  Data host(GetParam() + 3);
  expectRoundTrips(host);
}

TEST_P(CopiesAround, Pinned) { expectRoundTrips(pin(GetParam() + 3)); }

INSTANTIATE_TEST_SUITE_P(Sizes, CopiesAround,
                         testing::Values(1, 64 * kKiB, 256 * kKiB, 2 * kMiB, 4 * kMiB, 16 * kMiB, 32 * kMiB),
                         testing::PrintToStringParamName());

class Copies : public ShimTest {};

TEST_F(Copies, APinnedDownloadFeedsAnUploadInTheSameStream) {
  for (const std::size_t size : kDownloadSizes) {
    const Data data = pattern(size, size);
    const CUdeviceptr from = onDevice(data), to = allocate(size);
    const auto pinned = pin(size);
    CUstream stream = newStream();
    MUST(cuMemcpyDtoHAsync(pinned.data(), from, size, stream));
    MUST(cuMemcpyHtoDAsync(to, pinned.data(), size, stream));
    EXPECT_SAME(download(to, size, stream), data) << size;
  }
}

TEST_F(Copies, ALaterDownloadWinsWhateverTheirSizes) {
  for (const std::size_t size : kDownloadSizes) {
    Data expected = pattern(size, 1);
    const CUdeviceptr large = onDevice(expected), small = newWord(0x07070707);
    const auto pinned = pin(size);
    CUstream stream = newStream();
    MUST(cuMemcpyDtoHAsync(pinned.data(), small, 4, stream));
    MUST(cuMemcpyDtoHAsync(pinned.data(), large, size, stream));
    MUST(cuMemcpyDtoHAsync(&pinned[size - 4], small, 4, stream));
    MUST(cuStreamSynchronize(stream));
    std::fill_n(expected.rbegin(), 4, 7);
    EXPECT_SAME(pinned, expected) << size;
  }
}

TEST_F(Copies, ADownloadHoldsTheBytesOfItsOwnPlaceInTheStream) {
  for (const std::size_t size : kDownloadSizes) {
    const Data data = pattern(size, 1);
    const CUdeviceptr device = onDevice(data);
    const auto pinned = pin(size);
    CUstream stream = newStream();
    MUST(cuMemcpyDtoHAsync(pinned.data(), device, size, stream));
    MUST(cuMemsetD8Async(device, 0, size, stream));
    MUST(cuStreamSynchronize(stream));
    EXPECT_SAME(pinned, data) << size;
  }
}

TEST_F(Copies, APageableSourceMayBeOverwrittenAsSoonAsTheCallReturns) {
  const Data data = pattern(4 * kMiB, 1);
  const CUdeviceptr device = allocate(data.size());
  Data source(kKiB);
  for (std::size_t at = 0; at < data.size(); at += source.size()) {
    std::memcpy(source.data(), &data[at], source.size());
    MUST(cuMemcpyHtoDAsync(device + at, source.data(), source.size(), nullptr));
  }
  EXPECT_SAME(download(device, data.size()), data);
}

TEST_F(Copies, APinnedDownloadArrivesWhileTheProgramMakesNoCall) {
  const CUdeviceptr word = newWord(0x01010101);
  volatile std::uint8_t* pinned = pin(1).data();
  *pinned = 0;
  MUST(cuMemcpyDtoHAsync(const_cast<std::uint8_t*>(pinned), word, 1, newStream()));
  for (const auto deadline = hangDeadline(); *pinned == 0 && Clock::now() < deadline;) ::sched_yield();
  EXPECT_EQ(*pinned, 1);
}

// Each way for a program to learn that a stream's download is done.
struct Observation {
  const char* name;
  void (*await)(CUstream);
};

CUstream followerOf(CUstream stream) {
  CUstream follower = Gpu::newStream();
  MUST(cuStreamWaitEvent(follower, endOf(stream), 0));
  return follower;
}

class Completion : public ShimTest, public testing::WithParamInterface<Observation> {};

TEST_P(Completion, NeverShowsBeforeTheDownloadedBytes) {
  for (const std::size_t size : kDownloadSizes) {
    const CUdeviceptr device = allocate(size);
    const auto pinned = pin(size);
    CUstream stream = newStream();
    const std::uint8_t rounds = size > 16 * kMiB ? 1 : 8;
    for (std::uint8_t round = 1; round <= rounds; ++round) {
      MUST(cuMemsetD8Async(device, round, size, stream));
      MUST(cuMemcpyDtoHAsync(pinned.data(), device, size, stream));
      GetParam().await(stream);
      ASSERT_EQ(pinned.back(), round) << size;  // First, since the last byte is the last to come.
      EXPECT_SAME(pinned.first(size - 1), pinned.last(size - 1));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Through, Completion,
    testing::Values(Observation{"StreamSynchronize", [](CUstream s) { MUST(cuStreamSynchronize(s)); }},
                    Observation{"StreamQuery", [](CUstream s) { MUST(pollUntilDone(cuStreamQuery, s)); }},
                    Observation{"ContextSynchronize", [](CUstream) { MUST(cuCtxSynchronize()); }},
                    Observation{"EventSynchronize", [](CUstream s) { MUST(cuEventSynchronize(endOf(s))); }},
                    Observation{"EventQuery", [](CUstream s) { MUST(pollUntilDone(cuEventQuery, endOf(s))); }},
                    Observation{"ABlockingCopy", [](CUstream s) { Gpu::readWord(Gpu::allocate(4), s); }},
                    Observation{"AFree", [](CUstream) { MUST(cuMemFree(Gpu::allocate(4))); }},
                    Observation{"AnotherStream", [](CUstream s) { MUST(cuStreamSynchronize(followerOf(s))); }},
                    Observation{"AnotherStreamsEvent",
                                [](CUstream s) { MUST(pollUntilDone(cuEventQuery, endOf(followerOf(s)))); }}),
    kByName);

}  // namespace
}  // namespace fargpu::test
