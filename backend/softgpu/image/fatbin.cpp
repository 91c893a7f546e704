#include "backend/softgpu/image/fatbin.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <tuple>

#include "backend/softgpu/image/bytes.h"
#include "backend/softgpu/image/image.h"

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kLz4Flag = 0x2000;
constexpr std::uint64_t kZstdFlag = 0x8000;
constexpr std::uint64_t kLargestPart = (std::uint64_t{1} << 31) - 1;

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t headerBytes;
  std::uint64_t bodyBytes;
};

}  // namespace

Outcome<std::vector<FatbinEntry>> fatbinEntries(const char* fatbin) {
  const auto header = readUnchecked<FatbinHeader>(fatbin);
  if (header.version != 1 || header.headerBytes != sizeof header || header.bodyBytes > kLargestPart) {
    return damagedImage("its fatbin header is not valid");
  }
  std::vector<FatbinEntry> entries;
  for (std::string_view body(fatbin + sizeof header, header.bodyBytes); !body.empty();) {
    FARGPU_LET(entry, readAt<FatbinEntryHeader>(body, 0));
    if (entry.headerBytes < sizeof entry) return damagedImage("a fatbin entry's header is too short");
    FARGPU_LET(payload, slice(body, entry.headerBytes, entry.paddedBytes));
    entries.push_back({entry, payload});
    body.remove_prefix(entry.headerBytes + payload.size());
  }
  return entries;
}

Outcome<std::string> expand(const FatbinEntry& entry) {
  if ((entry.header.flags & (kLz4Flag | kZstdFlag)) == 0) return std::string(entry.payload);
  FARGPU_LET(packed, slice(entry.payload, 0, entry.header.compressedBytes));
  if (entry.header.expandedBytes > kLargestPart) return damagedImage("a fatbin entry is too large");
  std::string bytes(entry.header.expandedBytes, '\0');
  // Both libraries report an error as a number that is larger than any buffer.
  const std::size_t produced = (entry.header.flags & kZstdFlag) != 0
                                   ? ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size())
                                   : LZ4_decompress_safe(packed.data(), bytes.data(), static_cast<int>(packed.size()),
                                                         static_cast<int>(bytes.size()));
  if (produced > bytes.size()) return damagedImage("a fatbin entry does not decompress");
  bytes.resize(produced);
  return bytes;
}

Outcome<PtxTexts> ptxInFatbin(const char* fatbin, int capability) {
  FARGPU_LET(entries, fatbinEntries(fatbin));
  const std::int64_t ours = capability;
  // Some of NVIDIA's libraries carry PTX only for a later minor version, which runs here just as well.
  std::erase_if(entries, [&](const FatbinEntry& entry) { return entry.header.capability / 10 > ours / 10; });
  const auto rank = [&](const FatbinEntry& entry) {
    const std::int64_t older = ours - entry.header.capability;
    return std::tuple(entry.header.kind != kPtxEntry, older < 0, std::abs(older));
  };
  std::sort(entries.begin(), entries.end(),
            [&](const FatbinEntry& a, const FatbinEntry& b) { return rank(a) < rank(b); });

  for (const FatbinEntry& entry : entries) {
    if (entry.header.kind != kPtxEntry && entry.header.kind != kCubinEntry) continue;
    FARGPU_LET(bytes, expand(entry));
    if (entry.header.kind == kPtxEntry) return PtxTexts{bytes.substr(0, bytes.find('\0'))};
    FARGPU_LET(texts, ptxInCubin(bytes));
    if (!texts.empty()) return std::move(texts);
  }
  return PtxTexts{};
}

}  // namespace fargpu::soft
