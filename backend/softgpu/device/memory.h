#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

struct Owner {
  CUcontext context = nullptr;
  int device = 0;
};

// Work in flight shares an allocation's bytes, so freeing it early can never crash the process.
struct Allocation {
  enum Kind : std::uint8_t { kDevice, kModuleVariables, kPinnedHost };
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };

  Kind kind;
  Owner owner;
  std::uint64_t id;
  std::uint64_t address;
  std::uint64_t bytes;
  std::unique_ptr<std::byte, Free> data;
};

// The unified address space. Device addresses come from a randomly placed range that the process cannot touch, and
// their bytes lie elsewhere. Pinned memory has one address for host and device.
class Memory {
 public:
  static Outcome<std::unique_ptr<Memory>> create(std::size_t devices, std::uint64_t bytesPerDevice);

  Outcome<std::shared_ptr<Allocation>> allocate(Allocation::Kind kind, Owner owner, std::uint64_t bytes);
  // Does nothing if it has been freed already.
  void free(const Allocation& allocation);
  void freeAllOf(CUcontext context);

  // The allocation that `address` lies in, or null.
  std::shared_ptr<Allocation> find(std::uint64_t address) const;
  // Shares the allocation that holds the whole range, and points at the range's first byte.
  Outcome<std::shared_ptr<std::byte>> bytesAt(std::uint64_t address, std::uint64_t length) const;
  std::uint64_t available(int device) const;

 private:
  Memory(std::vector<std::uint64_t> available, std::uint64_t start, std::uint64_t bytes)
      : available_(std::move(available)), gaps_{{start, bytes}} {}
  Outcome<std::uint64_t> takeAddresses(int device, std::uint64_t bytes);
  void returnAddresses(const Allocation& allocation);

  mutable std::mutex mutex_;  // Guards everything below.
  std::vector<std::uint64_t> available_;
  std::map<std::uint64_t, std::uint64_t> gaps_;  // Start to length.
  std::map<std::uint64_t, std::shared_ptr<Allocation>> allocations_;
  std::uint64_t lastId_ = 0;
};

}  // namespace fargpu::soft
