#include "tools/kubernetes/plugin/staging.h"

#include <map>

namespace fargpu::kubernetes {
namespace {

namespace fs = std::filesystem;

void replaceFile(const fs::path& from, const fs::path& to) {
  const fs::path draft = to.parent_path() / ".draft";
  fs::create_directories(to.parent_path());
  fs::permissions(to.parent_path(), fs::perms{0755});
  fs::remove(draft);
  fs::copy(from, draft, fs::copy_options::copy_symlinks);
  fs::rename(draft, to);
}

}  // namespace

Result<std::vector<cli::Gift>> stageGifts(const fs::path& folder) {
  FARGPU_LET(gifts, cli::commonGifts());
  // The names of one library stay one file, or the loader would load it twice.
  std::map<fs::path, fs::path> copies;
  for (cli::Gift& gift : gifts) {
    const fs::path from = fs::canonical(gift.outside);
    if (fs::is_directory(from)) {
      gift.outside = folder / from.filename();
      for (const auto& file : fs::directory_iterator(from)) copies[gift.outside / file.path().filename()] = file;
    } else if (fs::is_regular_file(from)) {
      gift.outside = folder / from.parent_path().filename() / from.filename();
      copies[gift.outside] = from;
    }
  }
  for (const auto& [to, from] : copies) replaceFile(from, to);
  return gifts;
}

}  // namespace fargpu::kubernetes
