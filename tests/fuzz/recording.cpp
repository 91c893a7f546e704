#include "tests/fuzz/recording.h"

#include <sys/wait.h>

#include <set>
#include <thread>

// libFuzzer's counters, if there are any.
extern "C" __attribute__((weak)) char __start___sancov_cntrs[], __stop___sancov_cntrs[];

// The window for pinned memory lies where AddressSanitizer would keep a gap. A process that is ended frees nothing.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "protect_shadow_gap=0:detect_leaks=0:quarantine_size_mb=8";
}

namespace fargpu::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLargestSeed = 128 * kKiB;
constexpr int kSound = 0, kUnsound = 40;

std::size_t counterBytes() {
  return reinterpret_cast<std::uintptr_t>(__stop___sancov_cntrs) -
         reinterpret_cast<std::uintptr_t>(__start___sancov_cntrs);
}

char* handedBack() {
  static void* const memory =
      ::mmap(nullptr, counterBytes() + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return static_cast<char*>(memory);
}

void endIfStuck() {
  const auto used = [] { return std::chrono::microseconds(std::clock()); };
  for (int still = 0; still < 3 && used() < 500ms;) {
    const auto before = used();
    std::this_thread::sleep_for(5ms);
    still = used() - before < 200us ? still + 1 : 0;
  }
  endSession(true);
}

}  // namespace

void endSession(bool sound) {
  // A child is a sanitizer's symbolizer. The thread that waits for it has found something, and will end the process.
  while (::waitpid(-1, nullptr, WNOHANG) >= 0) std::this_thread::sleep_for(10ms);
  std::copy_n(__start___sancov_cntrs, counterBytes(), handedBack());
  ::_exit(sound ? kSound : kUnsound);
}

bool inOwnProcess(void (*body)(std::string_view), std::string_view input) {
  char* counters = handedBack();
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    std::thread(endIfStuck).detach();
    body(input);
  }
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  insist(WIFEXITED(status) && (WEXITSTATUS(status) == kSound || WEXITSTATUS(status) == kUnsound),
         "a session ends without a crash");
  std::copy_n(counters, counterBytes(), __start___sancov_cntrs);
  return WEXITSTATUS(status) == kSound;
}

std::vector<std::string> recordSessions(const std::string& script, const char* side) {
  std::string folder = std::filesystem::temp_directory_path() / "fargpu-fuzz-XXXXXX";
  insist(::mkdtemp(folder.data()) != nullptr, "a folder can be made");
  std::ofstream(folder + "/script") << "set -e; record() { \"$BUILD/bin/fuzz_record\" \"$@\" >/dev/null; }\n" << script;
  const std::string command =
      "cd '" + folder +
      "' && export BUILD='" BUILD_FOLDER
      "' FARGPU_HOME=$PWD FARGPU_NODE=none "
      "FARGPU_SOFT_DEVICES=2 ASSUME_CONCURRENT_MANAGED_ACCESS=1 && "
      "LD_PRELOAD=\"$BUILD/tests/fuzz/libfuzz_fixed_addresses.so\" \"$BUILD/bin/fargpu\" run -- sh script";
  const bool ran = std::system(command.c_str()) == 0;
  std::vector<std::string> inputs;
  for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (path.extension() == side && std::filesystem::file_size(path) <= kLargestSeed)
      inputs.push_back(contentsOf(path));
  }
  std::filesystem::remove_all(folder);
  insist(ran, "the programs that give the seeds succeed");
  return inputs;
}

}  // namespace fargpu::fuzz
