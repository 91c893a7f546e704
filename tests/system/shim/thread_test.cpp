#include <unistd.h>

#include <future>

#include "tests/support/rig.h"
#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

// How many launches the software device takes in a stream before the next blocks, and well over that.
constexpr std::uint32_t kFullQueue = 1024, kManyLaunches = 1500;

class Threads : public ShimTest {
 protected:
  template <typename Work>
  auto inThread(const Work& work) {
    return std::async(std::launch::async, [this, work] {
      enter();
      return work();
    });
  }

  // Returns once the thread sleeps in `wait`, which only the release of a held stream can end.
  template <typename Wait>
  auto blockedIn(Wait wait) {
    const auto thread = std::make_shared<std::promise<pid_t>>();
    auto id = thread->get_future();
    auto waiter = inThread([=] {
      thread->set_value(::gettid());
      return wait();
    });
    const std::string status = "/proc/self/task/" + std::to_string(id.get()) + "/status";
    while (readFile(status).find("State:\tS") == std::string::npos) std::this_thread::yield();
    return waiter;
  }

  static bool stillWaiting(const std::future<void>& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  }

  // Folds 0, 1, 2... into the word on the GPU, and returns what that should make of `word`.
  std::uint32_t foldMany(CUdeviceptr address, std::uint32_t word, std::uint32_t count, CUstream stream) const {
    for (std::uint32_t i = 0; i < count; ++i) {
      MUST(fold(address, i, stream));
      word = folded(word, i);
    }
    return word;
  }

  CUstream stream_ = newStream();
  const CUdeviceptr word_ = newWord();
};

TEST_F(Threads, CallsHandedOverByAMutexKeepTheirOrder) {
  std::mutex mutex;
  std::uint32_t expected = 0;
  const auto takeTurns = [&] {
    for (std::uint32_t turn = 0; turn < 500; ++turn) {
      const std::lock_guard lock(mutex);
      expected = foldMany(word_, expected, 2, stream_);
      if (turn % 10 == 0) {
        ASSERT_EQ(readWord(word_, stream_), expected);
      }
    }
  };
  for (auto& thread : std::array{inThread(takeTurns), inThread(takeTurns), inThread(takeTurns)}) thread.get();
  EXPECT_EQ(readWord(word_, stream_), expected);
}

TEST_F(Threads, ALaterCallFollowsAnotherThreadsStalledLaunches) {
  const CUdeviceptr flag = hold(stream_);
  const std::uint32_t queued = inThread([&] { return foldMany(word_, 0, kManyLaunches, stream_); }).get();
  MUST(fold(word_, 7, stream_));
  release(flag);
  EXPECT_EQ(readWord(word_, stream_), folded(queued, 7));
}

TEST_F(Threads, AnotherStreamFollowsAnEventRecordedBehindStalledLaunches) {
  const CUdeviceptr flag = hold(stream_);
  const std::uint32_t queued = inThread([&] { return foldMany(word_, 0, kManyLaunches, stream_); }).get();
  CUevent event = inThread([&] { return endOf(stream_); }).get();
  CUstream other = newStream();
  MUST(cuStreamWaitEvent(other, event, 0));
  MUST(fold(word_, 7, other));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  release(flag);
  EXPECT_EQ(readWord(word_, other), folded(queued, 7));
}

TEST_F(Threads, AContextsSynchronisationDoesNotHideALaunchThatItOvertook) {
  const CUdeviceptr second = newWord(), first = hold(stream_);
  foldMany(word_, 0, kFullQueue - 1, stream_);
  auto launcher = blockedIn([&] { MUST(spinOn(second, stream_, 2)); });  // The first of its shape, so it waits.
  auto waiter = blockedIn([] { MUST(cuCtxSynchronize()); });
  release(first);
  launcher.get();

  // The two calls were concurrent, so the wait may or may not include the second kernel.
  CUstream other = newStream();
  for (int i = 0; i < 1000 && stillWaiting(waiter); ++i) readWord(second, other);
  EXPECT_EQ(cuStreamQuery(stream_), CUDA_ERROR_NOT_READY);
  release(second);
  waiter.get();
}

// A producer has queued more behind a kernel than the driver takes. On a local GPU it would block, and only it.
class BesideAStalledProducer : public Threads {
 protected:
  template <typename More>
  void produce(More more) {
    inThread([this] { foldMany(word_, 0, kManyLaunches, stream_); }).get();
    producer_ = blockedIn([this, more] {
      more();
      finished_.get_future().wait();
    });
  }
  void TearDown() override {
    enter();
    release(flag_);
    finished_.set_value();
    producer_.get();
  }

  const CUdeviceptr spare_ = newWord(5);
  CUevent earlier_ = endOf(stream_);
  const CUdeviceptr flag_ = hold(stream_);
  std::promise<void> finished_;
  std::future<void> producer_;
};

TEST_F(BesideAStalledProducer, EveryOtherStreamAndEventGoesOn) {
  produce([this] { endOf(stream_); });
  for (int i = 0; i < 100; ++i) EXPECT_EQ(cuEventSynchronize(endOf(newStream())), CUDA_SUCCESS);
}

TEST_F(BesideAStalledProducer, AnotherStreamGoesOnHoweverMuchItQueues) {
  produce([this] { foldMany(word_, 0, 120'000, stream_); });  // More than the rings and the worker will hold.
  EXPECT_EQ(readWord(spare_, newStream()), 5);
}

TEST_F(BesideAStalledProducer, AnotherStreamCanWaitForTheSameEvent) {
  produce([this] { MUST(cuStreamWaitEvent(stream_, earlier_, 0)); });
  CUstream other = newStream();
  MUST(cuStreamWaitEvent(other, earlier_, 0));
  EXPECT_EQ(readWord(spare_, other), 5);
}

TEST_F(BesideAStalledProducer, AnotherGpuGoesOn) {
  CUcontext second = nullptr;
  MUST(cuDevicePrimaryCtxRetain(&second, 1));
  produce([] {});
  MUST(cuCtxSetCurrent(second));
  const Data data = pattern(100, 1);
  const CUdeviceptr block = onDevice(data);
  EXPECT_SAME(download(block, data.size()), data);
  EXPECT_EQ(cuMemFree(block), CUDA_SUCCESS);
}

TEST_F(Threads, PushUseAndPopOneContextTogether) {
  CUcontext context = nullptr;
  MUST(cuCtxGetCurrent(&context));
  const auto use = [&] {
    CUcontext current = context;
    MUST(cuCtxGetCurrent(&current));
    ASSERT_EQ(current, nullptr) << "a new thread has no context";
    for (int i = 0; i < 10000; ++i) {
      MUST(cuCtxPushCurrent(context));
      MUST(fold(word_, 1, stream_));
      if (i % 20 == 0) MUST(cuMemFree(onDevice(Data(100 * kKiB))));
      MUST(cuCtxPopCurrent(&current));
    }
  };
  for (auto& thread : std::array{std::async(std::launch::async, use), std::async(std::launch::async, use)})
    thread.get();
  std::uint32_t expected = 0;
  for (int i = 0; i < 20000; ++i) expected = folded(expected, 1);
  EXPECT_EQ(readWord(word_, stream_), expected);
}

struct Wait {
  const char* name;
  void (*block)(CUstream held, CUdeviceptr spare);
};

class OneThreadsWait : public Threads, public testing::WithParamInterface<Wait> {};

TEST_P(OneThreadsWait, StallsNoOther) {
  const CUdeviceptr spare = allocate(kMiB), flag = hold(stream_);
  auto waiter = blockedIn([&] { GetParam().block(stream_, spare); });

  CUstream other = newStream();
  const Data data = pattern(kMiB, 1);
  const CUdeviceptr block = allocate(data.size());
  MUST(cuMemcpyHtoDAsync(block, data.data(), data.size(), other));
  EXPECT_SAME(download(block, data.size(), other), data);
  const std::uint32_t expected = foldMany(word_, 0, 3, other);
  EXPECT_EQ(readWord(word_, other), expected);

  EXPECT_TRUE(stillWaiting(waiter)) << "it did not wait for the kernel";
  release(flag);
  waiter.get();
}

INSTANTIATE_TEST_SUITE_P(
    In, OneThreadsWait,
    testing::Values(Wait{"StreamSynchronize", [](CUstream held, CUdeviceptr) { MUST(cuStreamSynchronize(held)); }},
                    Wait{"ContextSynchronize", [](CUstream, CUdeviceptr) { MUST(cuCtxSynchronize()); }},
                    Wait{"EventSynchronize", [](CUstream held, CUdeviceptr) { MUST(cuEventSynchronize(endOf(held))); }},
                    Wait{"SmallDownload", [](CUstream held, CUdeviceptr spare) { Gpu::readWord(spare, held); }},
                    Wait{"LargeDownload", [](CUstream held, CUdeviceptr spare) { Gpu::download(spare, kMiB, held); }},
                    Wait{"Free", [](CUstream, CUdeviceptr spare) { MUST(cuMemFree(spare)); }}),
    kByName);

}  // namespace
}  // namespace fargpu::test
