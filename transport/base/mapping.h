#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdint>
#include <utility>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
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

// Replaces what is there, which must be the caller's, with zeroed memory or with a bare reservation.
inline bool remap(std::uint64_t address, std::size_t size, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | (protection == PROT_NONE ? MAP_NORESERVE : 0);
  return ::mmap(reinterpret_cast<void*>(address), size, protection, flags, -1, 0) != MAP_FAILED;
}

// A memfd that nobody can shrink under those who map it.
inline Result<Fd> sealedMemory(const char* name, std::size_t size) {
  Fd memory(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return Error::fromErrno("make shared memory");
  }
  return memory;
}

// Owns a range of the address space.
class Mapping {
 public:
  static Result<Mapping> reserve(std::size_t size) {
    return map(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  }
  // Only the pages that are written take memory.
  static Result<Mapping> zeroed(std::size_t size) {
    return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  }
  static Result<Mapping> shared(int memory, std::size_t size) {
    return map(size, PROT_READ | PROT_WRITE, MAP_SHARED, memory);
  }
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  std::byte* data() const { return bytes_.data(); }

 private:
  static Result<Mapping> map(std::size_t size, int protection, int flags, int fd) {
    void* data = ::mmap(nullptr, size, protection, flags, fd, 0);
    if (data == MAP_FAILED) return Error::fromErrno("map memory");
    return Mapping({static_cast<std::byte*>(data), size});
  }
  explicit Mapping(MutableBytes bytes) : bytes_(bytes) {}
  MutableBytes bytes_;
};

}  // namespace fargpu
