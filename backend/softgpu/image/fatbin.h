#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

constexpr std::uint16_t kPtxEntry = 1;
constexpr std::uint16_t kCubinEntry = 2;

struct FatbinEntryHeader {
  std::uint16_t kind;
  std::uint16_t unused1;
  std::uint32_t headerBytes;
  std::uint64_t paddedBytes;
  std::uint32_t compressedBytes;
  std::uint32_t unused2[2];
  std::uint32_t capability;
  std::uint64_t unused3;
  std::uint64_t flags;
  std::uint64_t unused4;
  std::uint64_t expandedBytes;
};
static_assert(sizeof(FatbinEntryHeader) == 64);

struct FatbinEntry {
  FatbinEntryHeader header;
  std::string_view payload;
};

Outcome<std::vector<FatbinEntry>> fatbinEntries(const char* fatbin);
// The entry's payload, decompressed.
Outcome<std::string> expand(const FatbinEntry& entry);

}  // namespace fargpu::soft
