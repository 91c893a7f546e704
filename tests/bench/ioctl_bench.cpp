// Times the node's public ioctls, beside one that its daemon refuses at once: ioctl_bench [NODE]

#include <cstdio>
#include <functional>
#include <vector>

#include "tests/support/ioctl_caller.h"

namespace fargpu::test {
namespace {

using namespace std::chrono_literals;

// `step` returns an errno, or 0.
void measure(const std::string& name, std::size_t bytes, const std::function<int()>& step) {
  IoctlCaller::require(step());
  std::vector<double> times;
  for (const auto end = Clock::now() + 500ms; times.size() < 9 || Clock::now() < end;) {
    const auto start = Clock::now();
    IoctlCaller::require(step());
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  const double median = times[times.size() / 2];
  std::printf("%-28s %10.1f %10.1f", name.c_str(), median, times[times.size() * 9 / 10]);
  if (bytes >= kMiB) std::printf(" %8.0f", static_cast<double>(bytes) / median);
  std::printf("\n");
}

void measureAll(const std::string& node) {
  const IoctlCaller gpu(node);
  const std::uint64_t nothing = gpu.kernel(gpu.load(), "nothing"), address = gpu.allocate(64 * kMiB);
  std::printf("%-28s %10s %10s %8s\n", "", "median us", "90% us", "MB/s");
  measure("empty ioctl", 0, [&] { return ::ioctl(gpu.fd(), _IO(0xfa, 0xff)) != 0 && errno == ENOTTY ? 0 : EIO; });
  measure("sync, idle", 0, [&] { return gpu.sync(); });
  measure("allocate and free", 0, [&] { return gpu.free(gpu.allocate(kKiB)); });
  measure("launch", 0, [&] { return gpu.launch(nothing); });
  measure("launch and sync", 0, [&] { return gpu.launch(nothing) | gpu.sync(); });

  std::vector<std::byte> bytes(64 * kMiB, std::byte{1});
  for (const std::size_t size : {std::size_t{8}, 4 * kKiB, kMiB, 64 * kMiB}) {
    const std::string label = std::to_string(size) + " B";
    measure("upload and sync " + label, size, [&] { return gpu.upload(address, bytes.data(), size) | gpu.sync(); });
    measure("download " + label, size, [&] { return gpu.download(bytes.data(), address, size); });
  }

  // Last, since a descriptor that has been polled watches every launch.
  measure("launch and poll", 0, [&] { return gpu.launch(nothing) | (gpu.poll(30s) == POLLIN ? 0 : EIO); });
  measure("open, first ioctl, close", 0, [&] { return IoctlCaller(node).sync(); });
}

}  // namespace
}  // namespace fargpu::test

int main(int count, char** words) {
  try {
    fargpu::test::measureAll(count > 1 ? words[1] : "/dev/fargpu0");
    return 0;
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "ioctl_bench: %s\n", problem.what());
    return 1;
  }
}
