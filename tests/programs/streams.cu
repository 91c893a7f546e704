// Order among streams, events and threads. Built twice: with the legacy default stream, and with one per thread.
#include <thread>

#include "runtime.h"

// Steps do not commute, so the final value shows their order.
__host__ __device__ unsigned mixed(unsigned value, unsigned step) { return value * 31 + step; }
__global__ void mix(unsigned* value, unsigned step) { *value = mixed(*value, step); }

// A value on the device, and what it must be if its steps run in the order in which they were launched.
class Chain {
 public:
  void extend(cudaStream_t stream, int steps = 1) {
    for (int i = 0; i < steps; ++i) {
      mix<<<1, 1, 0, stream>>>(value_.get(), ++step_);
      CUDA(cudaGetLastError());
      expected_ = mixed(expected_, step_);
    }
  }
  void verify() const { EXPECT_EQ(value_.read()[0], expected_); }

 private:
  DeviceArray<unsigned> value_{1};
  unsigned step_ = 0, expected_ = 0;
};

struct Stream {
  explicit Stream(unsigned flags = cudaStreamNonBlocking) { CUDA(cudaStreamCreateWithFlags(&handle, flags)); }
  Stream(const Stream&) = delete;
  ~Stream() { CUDA(cudaStreamDestroy(handle)); }
  operator cudaStream_t() const { return handle; }
  cudaStream_t handle;
};

struct Event {
  Event() { CUDA(cudaEventCreate(&handle)); }
  Event(const Event&) = delete;
  ~Event() { CUDA(cudaEventDestroy(handle)); }
  operator cudaEvent_t() const { return handle; }
  cudaEvent_t handle;
};

void eventsOrderStreams() {
  Chain chain;
  Stream streams[2];
  Event passed;  // Recorded again each turn; a wait holds to the record before it.
  for (int turn = 0; turn < 100; ++turn) {
    CUDA(cudaStreamWaitEvent(streams[turn % 2], passed));
    chain.extend(streams[turn % 2], 10);
    CUDA(cudaEventRecord(passed, streams[turn % 2]));
  }
  CUDA(cudaEventSynchronize(passed));
  chain.verify();
}

void legacyStreamOrdersBlockingStreams() {
  Chain chain;
  Stream blocking(cudaStreamDefault);
  for (int turn = 0; turn < 100; ++turn) chain.extend(turn % 2 == 0 ? blocking.handle : cudaStreamLegacy, 3);
  CUDA(cudaDeviceSynchronize());
  chain.verify();
}

template <class Query>
cudaError_t poll(Query query) {
  cudaError_t result;
  while ((result = query()) == cudaErrorNotReady) std::this_thread::yield();
  return result;
}

void pollingSeesWorkFinish() {
  Chain chain;
  Stream stream;
  Event before, after;
  CUDA(cudaEventRecord(before, stream));
  chain.extend(stream, 200);
  CUDA(cudaEventRecord(after, stream));
  CUDA(poll([&] { return cudaEventQuery(after); }));
  chain.verify();
  float milliseconds = -1;
  CUDA(cudaEventElapsedTime(&milliseconds, before, after));
  EXPECT(milliseconds >= 0);

  chain.extend(stream, 200);
  CUDA(poll([&] { return cudaStreamQuery(stream); }));
  chain.verify();
}

void workOutlivesItsStream() {
  Chain chain;
  chain.extend(Stream(), 200);
  CUDA(cudaDeviceSynchronize());
  chain.verify();
}

void threadsWorkAtOnce() {
  const auto work = [](cudaStream_t stream) {
    Chain chain;
    for (int round = 0; round < 10; ++round) {
      chain.extend(stream, 20);
      CUDA(cudaStreamSynchronize(stream));
      chain.verify();
    }
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < 2; ++i) {
    threads.emplace_back([&] { work(Stream()); });
    threads.emplace_back([&] { work(cudaStreamPerThread); });
    threads.emplace_back([&] { work(nullptr); });
  }
  for (std::thread& thread : threads) thread.join();
}

// Only the host orders these threads; nothing waits for the device between them.
void callsKeepTheirOrderAcrossThreads() {
  Chain chain;
  Stream stream;
  for (int turn = 0; turn < 30; ++turn) std::thread([&] { chain.extend(stream, 5); }).join();
  CUDA(cudaStreamSynchronize(stream));
  chain.verify();
}

int main() {
  RUN(eventsOrderStreams);
  RUN(legacyStreamOrdersBlockingStreams);
  RUN(pollingSeesWorkFinish);
  RUN(workOutlivesItsStream);
  RUN(threadsWorkAtOnce);
  RUN(callsKeepTheirOrderAcrossThreads);
}
