#pragma once

#include <random>

#include "tests/programs/graph.h"

// The engine's sequence is fixed by the standard, and those of the distributions are not.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  Word word() { return static_cast<Word>(engine_()); }
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool oneIn(std::size_t odds) { return below(odds) == 0; }
  auto& among(auto& choices) { return choices[below(std::size(choices))]; }

  // Mostly small, and sometimes more than one chunk of a transfer.
  std::size_t size() { return 1 + below(oneIn(12) ? 700'000 : oneIn(4) ? 100'000 : 6000); }

 private:
  std::mt19937_64 engine_;
};

enum class Kind { kDevice, kPooled, kVirtual, kPinned, kMapped, kRegistered, kManaged, kPageable };
inline constexpr std::array kKindNames = {"device", "pooled",     "virtual", "pinned",
                                          "mapped", "registered", "managed", "pageable"};

// One allocation.
struct Block {
  Block(Kind wanted, std::size_t bytes, CUstream stream);
  void free(CUstream stream) const;

  // Not managed memory, which on some devices the CPU may touch only while no kernel runs.
  bool onHost() const { return kind >= Kind::kPinned && kind != Kind::kManaged; }

  Kind kind;
  std::size_t size;
  CUdeviceptr address = 0, forKernels = 0;
};

// A part of a block that has one user at a time. Its neighbours, which share pages with it, may have others.
struct Buffer {
  Kind kind() const { return block->kind; }
  std::size_t bytes() const { return model.size() * sizeof(Word); }
  CUdeviceptr address() const { return block->address + offset; }
  CUdeviceptr forKernels() const { return block->forKernels + offset; }
  Word* host() const { return reinterpret_cast<Word*>(address()); }
  std::uint8_t* modelBytes() { return reinterpret_cast<std::uint8_t*>(model.data()); }

  void becomeIdle() { stream = nullptr, event = nullptr; }

  std::shared_ptr<Block> block;
  std::size_t offset = 0;
  Words model;                // What it holds once all work so far has run.
  CUstream stream = nullptr;  // Where work on it may be pending.
  CUevent event = nullptr;    // Marks the end of that work, if it is from an earlier round.
};

inline Block::Block(Kind wanted, std::size_t bytes, CUstream stream) : kind(wanted), size(bytes) {
  void* host = nullptr;
  switch (kind) {
    case Kind::kDevice:
      CU(cuMemAlloc, &address, size);
      break;
    case Kind::kPooled:
      CU(cuMemAllocAsync, &address, size, stream);
      break;
    case Kind::kVirtual: {
      const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};
      const CUmemAccessDesc access{kFirstDevice, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      CUmemGenericAllocationHandle memory = 0;
      CU(cuMemGetAllocationGranularity, &size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
      size *= (bytes + size - 1) / size;
      CU(cuMemAddressReserve, &address, size, 0, 0, 0);
      CU(cuMemCreate, &memory, size, &properties, 0);
      CU(cuMemMap, address, size, 0, memory, 0);
      CU(cuMemSetAccess, address, size, &access, 1);
      CU(cuMemRelease, memory);
      break;
    }
    case Kind::kPinned:
    case Kind::kMapped:
      CU(cuMemHostAlloc, &host, size, kind == Kind::kMapped ? CU_MEMHOSTALLOC_DEVICEMAP : 0);
      address = addressOf(host);
      break;
    case Kind::kManaged:
      CU(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
      break;
    case Kind::kRegistered:
    case Kind::kPageable:
      host = std::malloc(size);
      address = addressOf(host);
      if (kind == Kind::kRegistered) CU(cuMemHostRegister, host, size, CU_MEMHOSTREGISTER_DEVICEMAP);
  }
  forKernels = kind == Kind::kRegistered || kind == Kind::kMapped ? deviceSideOf(host) : address;
}

inline void Block::free(CUstream stream) const {
  void* host = reinterpret_cast<void*>(address);
  switch (kind) {
    case Kind::kDevice:
    case Kind::kManaged:
      return CU(cuMemFree, address);
    case Kind::kPooled:
      return CU(cuMemFreeAsync, address, stream);
    case Kind::kVirtual:
      CU(cuMemUnmap, address, size);
      return CU(cuMemAddressFree, address, size);
    case Kind::kPinned:
    case Kind::kMapped:
      return CU(cuMemFreeHost, host);
    case Kind::kRegistered:
      CU(cuMemHostUnregister, host);
      [[fallthrough]];
    case Kind::kPageable:
      std::free(host);
  }
}
