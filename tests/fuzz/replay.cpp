// A fuzzer without libFuzzer.
//
//   fuzz_NAME replay FOLDER     feeds it its seeds, which it must accept, and then any files in FOLDER
//   fuzz_NAME seed FOLDER       writes its seeds into FOLDER

#include "tests/fuzz/target.h"

namespace fargpu::fuzz {
namespace {

int replay(const std::filesystem::path& folder) {
  const std::vector<std::string> inputs = seeds();
  std::size_t refused = 0, files = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (feed(inputs[i])) continue;
    std::printf("seed-%zu was refused\n", i);
    ++refused;
  }
  std::error_code noFolder;
  for (const auto& file : std::filesystem::directory_iterator(folder, noFolder)) {
    std::fprintf(stderr, "%s\n", file.path().c_str());
    feed(contentsOf(file));
    ++files;
  }
  std::printf("fed %zu seeds and %zu files\n", inputs.size(), files);
  return inputs.empty() || refused > 0 ? 1 : 0;
}

int writeSeeds(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  int number = 0;
  for (const std::string& input : seeds()) std::ofstream(folder / ("seed-" + std::to_string(number++))) << input;
  return 0;
}

}  // namespace
}  // namespace fargpu::fuzz

int main(int count, char** arguments) try {
  const std::string_view verb = count == 3 ? arguments[1] : "";
  if (verb == "replay") return fargpu::fuzz::replay(arguments[2]);
  if (verb == "seed") return fargpu::fuzz::writeSeeds(arguments[2]);
  std::fprintf(stderr, "usage: %s replay|seed FOLDER\n", arguments[0]);
  return 2;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
