#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <utility>

#include "transport/base/bytes.h"
#include "transport/base/result.h"

namespace fargpu {

// Keeps [address, address + size) from being used for anything else. On failure errno says why.
inline bool reserveAddresses(std::uint64_t address, std::size_t size) {
  void* wanted = reinterpret_cast<void*>(address);
  void* got = ::mmap(wanted, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
  if (got == wanted) return true;
  if (got != MAP_FAILED) {  // Sandboxes that do not know the flag take the address as a hint.
    ::munmap(got, size);
    errno = EEXIST;
  }
  return false;
}

// Owns a range of the address space.
class Mapping {
 public:
  static Result<Mapping> anonymous(std::size_t size, int protection) {
    void* data = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) return Error::fromErrno("map memory");
    return Mapping({static_cast<std::byte*>(data), size});
  }
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  std::byte* data() const { return bytes_.data(); }

 private:
  explicit Mapping(MutableBytes bytes) : bytes_(bytes) {}
  MutableBytes bytes_;
};

}  // namespace fargpu
