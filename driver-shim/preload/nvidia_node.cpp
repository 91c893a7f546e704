// Makes /dev/nvidiactl seem to exist, since JAX falls back to the CPU, silently, without it. `fargpu run` preloads
// this. Only Python's way of asking is covered, and the node cannot be opened.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace {

// On the 64-bit machines that CUDA supports, the C library's `struct stat` is the kernel's.
int describe(const char* path, void* status) {
  const auto ask = [&](const char* name) {
    return static_cast<int>(::syscall(SYS_newfstatat, AT_FDCWD, name, status, 0));
  };
  const int result = ask(path);
  return result != 0 && errno == ENOENT && std::strcmp(path, "/dev/nvidiactl") == 0 ? ask("/dev/null") : result;
}

}  // namespace

// The second is the name in programs built for glibc before 2.33.
[[gnu::visibility("default")]] int statByPath(const char* path, void* status) asm("stat64");
[[gnu::visibility("default")]] int olderStatByPath(int version, const char* path, void* status) asm("__xstat64");

int statByPath(const char* path, void* status) { return describe(path, status); }
int olderStatByPath(int, const char* path, void* status) { return describe(path, status); }
