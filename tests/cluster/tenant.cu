// The CUDA program of the test's pods. It knows nothing of fargpu.
//
//   tenant idle          uses no GPU, and waits to be stopped
//   tenant show          prints each GPU's UUID and total memory
//   tenant use MIB       fills that much of each GPU, says "holding", waits for its input to end, and checks the memory
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

constexpr int kChecked = 4096;

__global__ void addSquares(unsigned* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] += i * i;
}

static void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::printf("%s\n", cudaGetErrorName(result));
  std::exit(1);
}

static void show(int count) {
  for (int gpu = 0; gpu < count; ++gpu) {
    cudaDeviceProp device;
    size_t free = 0, total = 0;
    check(cudaSetDevice(gpu));
    check(cudaGetDeviceProperties(&device, gpu));
    check(cudaMemGetInfo(&free, &total));
    for (const unsigned char byte : device.uuid.bytes) std::printf("%02x", byte);
    std::printf(" %zu\n", total >> 20);
  }
}

static int use(int count, size_t bytes) {
  std::vector<unsigned*> blocks(count);
  const auto addOnEach = [&] {
    for (int gpu = 0; gpu < count; ++gpu) {
      check(cudaSetDevice(gpu));
      if (blocks[gpu] == nullptr) {
        check(cudaMalloc(&blocks[gpu], bytes));
        check(cudaMemset(blocks[gpu], 0, kChecked * sizeof(unsigned)));
      }
      addSquares<<<kChecked / 256, 256>>>(blocks[gpu]);
      check(cudaDeviceSynchronize());
    }
  };
  addOnEach();
  std::puts("holding");
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
  addOnEach();
  for (const unsigned* block : blocks) {
    std::vector<unsigned> values(kChecked);
    check(cudaMemcpy(values.data(), block, kChecked * sizeof(unsigned), cudaMemcpyDefault));
    for (unsigned i = 0; i < kChecked; ++i) {
      if (values[i] != 2 * i * i) return std::printf("element %u is %u\n", i, values[i]), 1;
    }
  }
  std::printf("right on %d\n", count);
  return 0;
}

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "idle") {
    std::signal(SIGTERM, [](int) { _exit(0); });
    for (;;) pause();
  }
  int count = 0;
  check(cudaGetDeviceCount(&count));
  if (mode == "use" && argc == 3) return use(count, std::stoull(argv[2]) << 20);
  if (mode != "show") return 2;
  show(count);
}
