#include "backend/softgpu/image/image.h"

#include <elf.h>

#include <iterator>

#include "backend/softgpu/image/bytes.h"

namespace fargpu::soft {
namespace {

constexpr char kWrapperMagic[] = "\xB1\x43\x62\x46";
constexpr char kFatbinMagic[] = "\x50\xED\x55\xBA";
// The caller gives no length, so a bare cubin's own tables can be checked only against a generous limit.
constexpr std::size_t kLargestCubin = std::size_t{1} << 31;

constexpr std::string_view kModuleSeparator = "\n// fargpu: next module\n";

struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const char* fatbin;
  const char* const* preLinkFatbins;  // Version 2 only; ends with null.
};

// Stops at a NUL, since the image may be a text shorter than the magic number.
bool startsWith(const char* image, const char* magic) { return std::strncmp(image, magic, 4) == 0; }

Outcome<PtxTexts> ptxBehindWrapper(const Wrapper& wrapper, int capability) {
  const auto read = [&](const char* fatbin) -> Outcome<PtxTexts> {
    if (fatbin == nullptr || !startsWith(fatbin, kFatbinMagic)) return damagedImage("its wrapper leads to no fatbin");
    return ptxInFatbin(fatbin, capability);
  };
  if (wrapper.version != 1 && wrapper.version != 2) return damagedImage("its wrapper has an unknown version");
  PtxTexts all;
  if (wrapper.version == 2 && wrapper.preLinkFatbins != nullptr) {
    for (const char* const* fatbin = wrapper.preLinkFatbins; *fatbin != nullptr; ++fatbin) {
      FARGPU_LET(texts, read(*fatbin));
      std::move(texts.begin(), texts.end(), std::back_inserter(all));
    }
  }
  if (all.empty()) return read(wrapper.fatbin);
  return all;
}

PtxTexts splitPtx(std::string_view text) {
  PtxTexts texts;
  for (std::size_t end = 0; (end = text.find(kModuleSeparator)) != std::string_view::npos;) {
    texts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + kModuleSeparator.size());
  }
  texts.emplace_back(text);
  return texts;
}

Outcome<PtxTexts> findPtx(const char* image, int capability) {
  if (startsWith(image, kWrapperMagic)) return ptxBehindWrapper(readUnchecked<Wrapper>(image), capability);
  if (startsWith(image, kFatbinMagic)) return ptxInFatbin(image, capability);
  if (startsWith(image, ELFMAG)) return ptxInCubin({image, kLargestCubin});
  if (std::strstr(image, ".version") == nullptr) {
    return Failure{CUDA_ERROR_INVALID_IMAGE, "the module image is not PTX, a fatbin or a cubin"};
  }
  return splitPtx(image);
}

}  // namespace

std::string joinPtx(const PtxTexts& texts) {
  std::string image;
  for (const std::string& text : texts) image.append(image.empty() ? "" : kModuleSeparator).append(text);
  return image;
}

Outcome<PtxTexts> extractPtx(const void* image, int capability) {
  FARGPU_LET(texts, findPtx(static_cast<const char*>(image), capability));
  if (!texts.empty()) return std::move(texts);
  const std::string number = std::to_string(capability);
  return Failure{CUDA_ERROR_NO_BINARY_FOR_GPU, "the module image has no PTX for compute_" + number +
                                                   " or older, and machine code cannot run here; compile it with "
                                                   "-gencode arch=compute_" +
                                                   number + ",code=compute_" + number + " or with -lineinfo"};
}

}  // namespace fargpu::soft
