// What device code prints is on the program's own stdout, once, when any kind of wait returns. Asserts go to stderr.
#include <sys/mman.h>
#include <unistd.h>

#include <cassert>
#include <string>

#include "runtime.h"

__global__ void say(int number) { printf("number %d\n", number); }
__global__ void insist(int number) { assert(number == 0); }

// What `body` writes to `file`.
template <typename Body>
std::string writtenTo(FILE* file, Body body) {
  const int fd = fileno(file), saved = dup(fd), capture = memfd_create("capture", 0);
  std::fflush(file);
  dup2(capture, fd);
  body();
  std::fflush(file);
  dup2(saved, fd);
  std::string text(lseek(capture, 0, SEEK_END), '\0');
  EXPECT(pread(capture, text.data(), text.size(), 0) == static_cast<ssize_t>(text.size()));
  close(saved);
  close(capture);
  return text;
}

template <typename Wait>
void expectPrintedBy(Wait wait) {
  static int number;
  const std::string text = writtenTo(stdout, [&] {
    say<<<1, 1>>>(++number);
    CUDA(wait());
  });
  EXPECT(text == "number " + std::to_string(number) + "\n");
}

cudaError_t poll(cudaEvent_t event) {
  cudaError_t state = cudaEventRecord(event);
  while (state == cudaSuccess || state == cudaErrorNotReady) {
    state = cudaEventQuery(event);
    if (state == cudaSuccess) break;
  }
  return state;
}

void everyWaitPrints() {
  DeviceArray<int> cell(1);
  int value = 0;
  cudaEvent_t event;
  CUDA(cudaEventCreate(&event));
  expectPrintedBy([] { return cudaDeviceSynchronize(); });
  expectPrintedBy([] { return cudaStreamSynchronize(nullptr); });
  expectPrintedBy([&] { return cudaMemcpy(&value, cell.get(), sizeof value, cudaMemcpyDeviceToHost); });
  expectPrintedBy([&] {
    CUDA(poll(event));
    return cudaEventSynchronize(event);
  });
  expectPrintedBy([] {
    while (cudaStreamQuery(nullptr) == cudaErrorNotReady) {
    }
    return cudaDeviceSynchronize();
  });
}

void assertNamesItsCondition() {
  cudaEvent_t event;
  CUDA(cudaEventCreate(&event));
  const std::string text = writtenTo(stderr, [&] {
    insist<<<1, 1>>>(1);
    poll(event);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorAssert);
  });
  EXPECT(text.find("number == 0") != std::string::npos);
}

int main() {
  RUN(everyWaitPrints);
  RUN(assertNamesItsCondition);
}
