// The software device puts its memory at random addresses. With this in place of the standard library's source of
// randomness it chooses the same ones in every run, so that recorded requests stay valid.

#include <random>

__attribute__((visibility("default"))) std::random_device::result_type std::random_device::_M_getval() {
  static unsigned calls = 0;
  return ++calls << 16;
}
