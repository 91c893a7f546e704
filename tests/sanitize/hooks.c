// Linked into each executable of a sanitized build. The ioctls' agent has no environment to read options from.
#include <unistd.h>

// A fuzzer may have its own.
__attribute__((weak)) const char* __asan_default_options(void) { return OPTIONS; }
const char* __tsan_default_options(void) { return OPTIONS; }

static pid_t started;

__attribute__((constructor)) static void noteStart(void) { started = getpid(); }

// A forked child has lost its parent's threads, and with them the pointers to much that it has inherited.
int __lsan_is_turned_off(void) { return getpid() != started; }

#ifdef SANITIZER_thread
// The sanitizer remembers accesses to a mapping that ends within a page, and does not see liburing map a ring there.
int __real_munmap(void* start, size_t size);
int __wrap_munmap(void* start, size_t size) {
  const size_t page = getpagesize();
  return __real_munmap(start, (size + page - 1) / page * page);
}
#endif
