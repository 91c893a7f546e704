#include <elf.h>

#include <algorithm>

#include "backend/softgpu/image/bytes.h"
#include "backend/softgpu/image/image.h"

namespace fargpu::soft {
namespace {

// Nobody has checked where a section with no bytes claims to lie.
Outcome<std::string_view> contentsOfSection(std::string_view cubin, const Elf64_Shdr& section) {
  if (section.sh_type == SHT_NOBITS) return damagedImage("a section has no contents");
  return slice(cubin, section.sh_offset, section.sh_size);
}

}  // namespace

Outcome<PtxTexts> ptxInCubin(std::string_view cubin) {
  FARGPU_LET(header, readAt<Elf64_Ehdr>(cubin, 0));
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(Elf64_Shdr)) {
    return damagedImage("it is not a 64-bit cubin");
  }
  FARGPU_LET(table, slice(cubin, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
  FARGPU_LET(namesSection, readAt<Elf64_Shdr>(table, header.e_shstrndx * sizeof(Elf64_Shdr)));
  FARGPU_LET(names, contentsOfSection(cubin, namesSection));

  PtxTexts texts;
  for (std::size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Shdr)) {
    FARGPU_LET(section, readAt<Elf64_Shdr>(table, offset));
    if (section.sh_name > names.size()) return damagedImage("a section has no name");
    if (!names.substr(section.sh_name).starts_with(".nv_debug_ptx_txt")) continue;
    FARGPU_LET(lines, contentsOfSection(cubin, section));
    std::string& text = texts.emplace_back(lines);
    std::replace(text.begin(), text.end(), '\0', '\n');
  }
  return texts;
}

}  // namespace fargpu::soft
