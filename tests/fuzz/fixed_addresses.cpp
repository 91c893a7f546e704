// The software device puts its memory at random addresses. With this in place of the standard library's source of
// randomness it chooses the same ones in every run, so that recorded requests stay valid.

#include <sys/mman.h>

#include <random>
#include <tuple>

// AddressSanitizer takes these addresses, so the window for pinned memory must be recorded beyond them.
__attribute__((constructor)) static void takeLowAddresses() {
  constexpr std::size_t kStart = 0x1'0000'0000, kEnd = 0x41'0000'0000;
  std::ignore = ::mmap(reinterpret_cast<void*>(kStart), kEnd - kStart, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

__attribute__((visibility("default"))) std::random_device::result_type std::random_device::_M_getval() {
  static unsigned calls = 0;
  return ++calls << 16;
}
