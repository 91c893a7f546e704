// Fatbins and cubins: first measured, as the worker does, and then opened by the software device.

#include <elf.h>

#include "tests/fuzz/module.h"
#include "transport/wire/module_image.h"

namespace fargpu::fuzz {
namespace {

// Nearly all headers, so that few mutations are wasted.
std::string smallestCubin() {
  constexpr std::string_view kName = ".nv_debug_ptx_txt", kText = ".entry k(){}";
  constexpr std::size_t kContents = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Shdr) + sizeof(Elf64_Phdr);
  std::string cubin;
  append(cubin, Elf64_Ehdr{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                           .e_phoff = kContents - sizeof(Elf64_Phdr),
                           .e_shoff = sizeof(Elf64_Ehdr),
                           .e_phnum = 1,
                           .e_shentsize = sizeof(Elf64_Shdr),
                           .e_shnum = 2});
  append(cubin, Elf64_Shdr{.sh_name = 1, .sh_type = SHT_STRTAB, .sh_offset = kContents, .sh_size = kName.size()});
  append(cubin, Elf64_Shdr{.sh_type = SHT_PROGBITS, .sh_offset = kContents + kName.size(), .sh_size = kText.size()});
  append(cubin, Elf64_Phdr{});
  return cubin.append(kName).append(kText);
}

}  // namespace

bool feed(std::string_view input) {
  const std::optional<std::size_t> size = wire::measureImage(input.data(), input.size());
  if (!size) return false;
  insist(*size <= input.size(), "an image ends within its limit");
  const std::vector<char> exact(input.begin(), input.begin() + *size);  // So that a read beyond it is caught.
  return loadAndDecode(exact.data());
}

std::vector<std::string> seeds() {
  const std::filesystem::path folder = BUILD_FOLDER "/tests/softgpu";
  std::vector<std::string> inputs = {contentsOf(folder / "counter.ptx") + '\0', smallestCubin()};
  for (const char* name : {"plain.fatbin", "lz4.fatbin", "zstd.fatbin", "lineinfo.cubin"}) {
    inputs.push_back(contentsOf(folder / name));
  }
  return inputs;
}

}  // namespace fargpu::fuzz
