#include "transport/wire/module_image.h"

#include <elf.h>

namespace fargpu::wire {
namespace {

// Stops at the first difference, so it never reads past the end of a short text.
bool startsWith(const void* image, std::size_t limit, const char* magic) {
  return limit >= 4 && std::strncmp(static_cast<const char*>(image), magic, 4) == 0;
}

// The furthest end of the parts seen so far.
struct Extent {
  std::size_t limit;
  std::size_t end = 0;

  bool include(std::uint64_t offset, std::uint64_t size) {
    if (offset > limit || size > limit - offset) return false;
    end = std::max<std::size_t>(end, offset + size);
    return true;
  }
};

bool measureFatbin(const char* image, Extent& extent) {
  return extent.include(0, 16) && extent.include(loadAt<std::uint16_t>(image + 6), loadAt<std::uint64_t>(image + 8));
}

// Either header table, or any section or segment, may come last.
bool measureCubin(const char* image, Extent& extent) {
  if (!extent.include(0, sizeof(Elf64_Ehdr))) return false;
  const auto header = loadAt<Elf64_Ehdr>(image);
  if (!extent.include(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)) ||
      !extent.include(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr))) {
    return false;
  }
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = loadAt<Elf64_Shdr>(image + header.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type != SHT_NOBITS && !extent.include(section.sh_offset, section.sh_size)) return false;
  }
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = loadAt<Elf64_Phdr>(image + header.e_phoff + i * sizeof(Elf64_Phdr));
    if (!extent.include(segment.p_offset, segment.p_filesz)) return false;
  }
  return true;
}

}  // namespace

bool isWrapper(const void* image, std::size_t limit) { return startsWith(image, limit, "\xb1\x43\x62\x46"); }

std::optional<std::size_t> measureImage(const void* image, std::size_t limit) {
  if (isWrapper(image, limit)) return std::nullopt;
  const char* bytes = static_cast<const char*>(image);
  Extent extent{limit};
  const bool fits = startsWith(image, limit, "\x50\xed\x55\xba") ? measureFatbin(bytes, extent)
                    : startsWith(image, limit, ELFMAG)           ? measureCubin(bytes, extent)
                                                                 : extent.include(::strnlen(bytes, limit), 1);
  return fits ? std::optional(extent.end) : std::nullopt;
}

}  // namespace fargpu::wire
