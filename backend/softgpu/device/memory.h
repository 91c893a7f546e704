#pragma once

#include <array>
#include <atomic>
#include <map>

#include "backend/softgpu/device/settings.h"
#include "backend/softgpu/device/storage.h"

namespace fargpu::soft {

struct Owner {
  CUcontext context = nullptr;  // Null for memory that outlives every context.
  int device = 0;
};

// What each device may do with a mapping, or with the memory of a pool.
using Permissions = std::array<std::atomic<CUmemAccess_flags>, kMostDevices>;

// A share of one device's capacity.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::atomic<std::uint64_t>& available) : available_(&available) {}
  Charge(Charge&& other) noexcept : available_(other.available_), bytes_(std::exchange(other.bytes_, 0)) {}
  ~Charge() {
    if (bytes_ != 0) *available_ += bytes_;
  }

  std::uint64_t bytes() const { return bytes_; }
  Outcome<> resize(std::uint64_t bytes);

 private:
  std::atomic<std::uint64_t>* available_ = nullptr;
  std::uint64_t bytes_ = 0;
};

struct Allocation {
  // From kPinnedHost on, the address is that of the bytes, and the process can use it too.
  enum Kind : std::uint8_t {
    kDevice,
    kModuleVariables,
    kHeap,
    kImported,
    kImportedFromPool,
    kPooled,
    kMapped,
    kPinnedHost,
    kRegisteredHost,
    kManaged,
    kManagedVariables,
  };

  Allocation(Kind itsKind, Owner itsOwner, SharedBytes itsData, std::uint64_t itsBytes)
      : kind(itsKind), owner(itsOwner), data(std::move(itsData)), bytes(itsBytes) {}

  bool onHost() const { return kind >= kPinnedHost; }
  bool managed() const { return kind >= kManaged; }
  bool pinned() const { return onHost() && !managed(); }

  const Kind kind;
  const Owner owner;
  const SharedBytes data;
  const std::uint64_t bytes;
  std::uint64_t id = 0;
  std::uint64_t address = 0;
  unsigned flags = 0;                        // Those of pinned memory, or else the handle types that can export it.
  std::shared_ptr<Permissions> permissions;  // Of pooled and mapped memory.
  CUmemoryPool pool = nullptr;
  std::shared_ptr<void> detail;      // What else the code for this kind keeps.
  std::atomic<bool> present = true;  // Pooled memory comes and goes in stream order.
  std::atomic<bool> syncMemops = false;
};

// The unified address space. Device addresses come from randomly placed ranges that the process cannot touch, and
// their bytes lie elsewhere.
class Memory {
 public:
  static Outcome<std::unique_ptr<Memory>> create(std::size_t devices, std::uint64_t bytesPerDevice);

  Arena& arena() { return *arena_; }
  Outcome<Charge> charge(int device, std::uint64_t bytes);
  std::uint64_t available(int device) const { return available_[device]; }

  // Makes zeroed memory on the host, or on the device and charged to it, as `kind` says.
  Outcome<std::shared_ptr<Allocation>> allocate(Allocation::Kind kind, Owner owner, std::uint64_t bytes,
                                                unsigned flags = 0);
  // Enters an allocation, and gives it an id and, unless it is a mapping, its address.
  Outcome<> add(const std::shared_ptr<Allocation>& allocation, Charge charge = {});
  // Does nothing if it has been freed already.
  void free(const Allocation& allocation);
  void freeAllOf(CUcontext context);

  // The allocation that `address` lies in, or null.
  std::shared_ptr<Allocation> find(std::uint64_t address) const;
  // Fails unless the range lies in one allocation, or in adjacent mappings that some device may use as `need` says.
  Outcome<MemoryView> view(std::uint64_t address, std::uint64_t bytes, CUmemAccess_flags need) const;

  // Ranges of addresses for mappings. `hint` is honoured if nothing in the process lies there.
  Outcome<std::uint64_t> reserve(std::uint64_t bytes, std::uint64_t alignment, std::uint64_t hint);
  Outcome<> unreserve(std::uint64_t address, std::uint64_t bytes);
  // Whether the address is a device's, although there may be nothing at it.
  bool isDeviceAddress(std::uint64_t address) const;

 private:
  struct Entry {
    std::shared_ptr<Allocation> allocation;
    Charge charge;
  };

  Memory() = default;
  const Allocation* overlap(std::uint64_t address, std::uint64_t bytes) const;
  bool isReserved(std::uint64_t address, std::uint64_t bytes) const;
  void returnAddresses(const Allocation& allocation);

  std::unique_ptr<Arena> arena_;
  std::array<std::atomic<std::uint64_t>, kMostDevices> available_{};
  std::uint64_t firstAddress_ = 0;
  std::uint64_t addressCount_ = 0;

  mutable std::mutex mutex_;  // Guards everything below.
  RangeAllocator addresses_;
  RangeMap<Ok> reservations_;
  std::map<std::uint64_t, Entry> allocations_;
  std::uint64_t lastId_ = 0;
};

}  // namespace fargpu::soft
