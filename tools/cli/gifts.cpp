#include "tools/cli/gifts.h"

#include <link.h>

#include "tools/cli/installation.h"

namespace fargpu::cli {
namespace {

namespace fs = std::filesystem;

#ifdef FARGPU_CLIENT_NEEDS_ONLY_LIBC
constexpr bool kClientSharesOurLibraries = false;
#else
constexpr bool kClientSharesOurLibraries = true;
#endif

// The libraries that this program has loaded, by the names that the loader found them under.
std::vector<fs::path> loadedLibraries() {
  std::vector<fs::path> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        static_cast<std::vector<fs::path>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

}  // namespace

Result<std::vector<Gift>> commonGifts() {
  const fs::path ours = libraryFolder("fargpu");
  std::vector<Gift> gifts;
  // The loaders of Debian's family and of Red Hat's search these with no cache and no variable.
  for (const fs::path folder : {"/usr/lib/" FARGPU_MULTIARCH, "/usr/lib64"}) {
    for (const char* name : {"libcuda.so", "libcuda.so.1", "libnvidia-ml.so", "libnvidia-ml.so.1"})
      gifts.push_back({ours / name, folder / name});
    if (!kClientSharesOurLibraries) continue;
    // Ours need these too. The C++ runtime goes where only they look, and only if the image has none.
    for (const fs::path& library : loadedLibraries()) {
      const std::string name = library.filename();
      if (name.starts_with("libcapnp") || name.starts_with("libkj")) gifts.push_back({library, folder / name});
      if (name.starts_with("libstdc++") || name.starts_with("libgcc_s"))
        gifts.push_back({library, folder / "fargpu" / name});
    }
  }
  // NVIDIA's images search these first, and keep a libcuda of their own in the second.
  for (const char* folder : {"/usr/local/nvidia/lib64", "/usr/local/cuda/compat"}) gifts.push_back({ours, folder});
  gifts.push_back({libraryFolder("fargpu-container") / "fargpu", "/usr/bin/fargpu"});
  if (const fs::path smi = findProgram("nvidia-smi"); smi.is_absolute()) gifts.push_back({smi, "/usr/bin/nvidia-smi"});
  gifts.push_back({"/dev/null", "/dev/nvidiactl"});  // JAX uses a GPU only if this exists.

  for (const Gift& gift : gifts) {
    if (!fs::exists(gift.outside)) return Error{gift.outside.string() + " is missing; build or install all of fargpu"};
  }
  return gifts;
}

}  // namespace fargpu::cli
