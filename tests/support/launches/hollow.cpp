#include "tests/support/launches/hollow.h"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "backend/softgpu/image/bytes.h"
#include "backend/softgpu/image/fatbin.h"
#include "transport/wire/module_image.h"

namespace fargpu::test {
namespace {

using namespace soft;

constexpr char kFatbinStart[] = "\x50\xED\x55\xBA";
constexpr std::size_t kAnyLength = std::size_t{1} << 31;

// Bits of a symbol's st_other.
constexpr unsigned kManagedSymbol = 0x04;
constexpr unsigned kKernelSymbol = 0x10;

// One record of a kernel's .nv.info section. Only the sized format has bytes after it.
struct InfoRecord {
  static constexpr std::uint8_t kSized = 4;
  static constexpr std::uint8_t kMaxThreads = 0x05, kParameter = 0x17, kLargeParameter = 0x45;
  std::uint8_t format;
  std::uint8_t attribute;
  std::uint16_t bytes;
};

struct ParameterRecord {
  std::uint32_t index;
  std::uint16_t ordinal;
  std::uint16_t offset;
  std::uint32_t packedSize;
};

Outcome<std::string> declareKernel(std::string_view name, std::string_view info) {
  std::map<unsigned, std::string> parameters;
  std::string bounds;
  while (!info.empty()) {
    FARGPU_LET(record, readAt<InfoRecord>(info, 0));
    FARGPU_LET(body, slice(info, sizeof record, record.format == InfoRecord::kSized ? record.bytes : 0));
    info.remove_prefix(sizeof record + body.size());
    if (record.attribute == InfoRecord::kMaxThreads) {
      using Extent = std::array<std::uint32_t, 3>;
      FARGPU_LET(extent, readAt<Extent>(body, 0));
      bounds = fmt::format(".maxntid {}", fmt::join(extent, ", "));
    } else if (record.attribute == InfoRecord::kParameter || record.attribute == InfoRecord::kLargeParameter) {
      FARGPU_LET(each, readAt<ParameterRecord>(body, 0));
      const bool large = record.attribute == InfoRecord::kLargeParameter;
      // The largest alignment that an offset allows also leads to it.
      const unsigned alignment = 1U << std::countr_zero(each.offset | 128U);
      parameters[each.ordinal] = fmt::format(".param .align {} .b8 p{}[{}]", alignment, each.ordinal,
                                             large ? each.packedSize & 0xffff : each.packedSize >> 18);
    }
  }
  std::string list;
  for (const auto& [ordinal, text] : parameters) list.append(list.empty() ? "" : ", ").append(text);
  return fmt::format(".weak .entry {}({}) {} {{}}\n", name, list, bounds);
}

std::string declareVariable(std::string_view name, const Elf64_Sym& symbol, std::string_view initial) {
  const std::vector<unsigned> values(reinterpret_cast<const std::uint8_t*>(initial.begin()),
                                     reinterpret_cast<const std::uint8_t*>(initial.end()));
  return fmt::format(".weak .global {} .align 16 .b8 {}[{}]{};\n",
                     (symbol.st_other & kManagedSymbol) != 0 ? ".attribute(.managed)" : "", name, symbol.st_size,
                     values.empty() ? "" : fmt::format(" = {{{}}}", fmt::join(values, ",")));
}

Outcome<std::string> hollowCubin(std::string_view cubin, int capability, std::vector<std::string>& kernels) {
  FARGPU_LET(header, readAt<Elf64_Ehdr>(cubin, 0));
  FARGPU_LET(table, slice(cubin, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  std::memcpy(sections.data(), table.data(), table.size());
  const auto contents = [&](const Elf64_Shdr& section) {
    return section.sh_type == SHT_NOBITS ? "" : cubin.substr(section.sh_offset, section.sh_size);
  };
  const auto text = [&](std::size_t strings, std::size_t offset) {
    const std::string_view rest = contents(sections.at(strings)).substr(offset);
    return rest.substr(0, rest.find('\0'));
  };
  std::map<std::string_view, const Elf64_Shdr*> named;
  for (const Elf64_Shdr& section : sections) named[text(header.e_shstrndx, section.sh_name)] = &section;
  if (!named.contains(".symtab")) return damagedImage("it has no symbols");

  std::string ptx = fmt::format(".version 8.0\n.target sm_{}\n.address_size 64\n", capability);
  std::set<std::string_view> declared;
  const Elf64_Shdr& symbols = *named[".symtab"];
  for (std::size_t offset = 0; offset < symbols.sh_size; offset += sizeof(Elf64_Sym)) {
    FARGPU_LET(symbol, readAt<Elf64_Sym>(contents(symbols), offset));
    const unsigned type = ELF64_ST_TYPE(symbol.st_info);
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= sections.size() || type == STT_SECTION) continue;
    const std::string_view name = text(symbols.sh_link, symbol.st_name);
    if (name.empty() || name.find('.') != std::string_view::npos || !declared.insert(name).second) continue;
    const Elf64_Shdr& home = sections[symbol.st_shndx];
    const std::string_view homeName = text(header.e_shstrndx, home.sh_name);
    if (type == STT_FUNC && (symbol.st_other & kKernelSymbol) != 0) {
      const auto info = named.find(fmt::format(".nv.info.{}", name));
      FARGPU_LET(kernel, declareKernel(name, info == named.end() ? "" : contents(*info->second)));
      ptx += kernel;
      kernels.emplace_back(name);
    } else if (symbol.st_size > 0 && (homeName.starts_with(".nv.global") || homeName == ".nv.constant3")) {
      const std::string_view all = homeName == ".nv.global" ? "" : contents(home);
      ptx += declareVariable(name, symbol, all.empty() ? all : all.substr(symbol.st_value, symbol.st_size));
    }
  }
  return ptx;
}

std::string emptyKernelBodies(std::string_view ptx, std::vector<std::string>& kernels) {
  std::string kept;
  for (std::size_t entry = 0; (entry = ptx.find(".entry")) != std::string_view::npos;) {
    const std::size_t name = ptx.find_first_not_of(" \t\n", entry + std::strlen(".entry"));
    std::size_t at = ptx.find_first_of("{;", entry);
    if (at == std::string_view::npos) break;
    kept += ptx.substr(0, at + 1);
    if (ptx[at] == '{') {
      kernels.emplace_back(ptx.substr(name, ptx.find_first_of("( \t\n", name) - name));
      for (int depth = 1; depth > 0 && at + 1 < ptx.size();) {
        const char next = ptx[++at];
        depth += static_cast<int>(next == '{') - static_cast<int>(next == '}');
      }
      kept += '}';
    }
    ptx.remove_prefix(at + 1);
  }
  return kept.append(ptx);
}

Outcome<std::string> hollowFatbin(const char* fatbin, int capability, std::vector<std::string>& kernels) {
  FARGPU_LET(entries, fatbinEntries(fatbin));
  std::erase_if(entries, [&](const FatbinEntry& entry) {
    const int made = static_cast<int>(entry.header.capability);
    return entry.header.kind != kCubinEntry || made > capability || made / 10 != capability / 10;
  });
  if (entries.empty()) {
    FARGPU_LET(texts, extractPtx(fatbin, capability));
    for (std::string& each : texts) each = emptyKernelBodies(each, kernels);
    return joinPtx(texts);
  }
  const auto newest = [](const FatbinEntry& entry) { return entry.header.capability; };
  FARGPU_LET(cubin, expand(std::ranges::max(entries, {}, newest)));
  return hollowCubin(cubin, capability, kernels);
}

}  // namespace

bool isPtxText(const void* image) {
  const auto starts = [&](const char* magic) { return std::strncmp(static_cast<const char*>(image), magic, 4) == 0; };
  return !starts(ELFMAG) && !starts(kFatbinStart) && !starts("\xB1\x43\x62\x46");
}

Outcome<std::string> hollowPtx(const void* image, int capability, std::vector<std::string>& kernels) {
  if (wire::isWrapper(image, kAnyLength)) image = static_cast<const wire::FatbinWrapper*>(image)->image;
  const char* bytes = static_cast<const char*>(image);
  return std::strncmp(bytes, ELFMAG, SELFMAG) == 0 ? hollowCubin({bytes, kAnyLength}, capability, kernels)
                                                   : hollowFatbin(bytes, capability, kernels);
}

}  // namespace fargpu::test
