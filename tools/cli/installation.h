#pragma once

#include <filesystem>
#include <sstream>

#include "backend/listener/listener.h"

// Where our own files are. They are found from the executable, so the whole tree can be moved.
namespace fargpu::cli {

// Stays right when an upgrade replaces the file.
inline constexpr const char* kOwnProgram = "/proc/self/exe";

inline std::filesystem::path libraryFolder(const char* name) {
  return std::filesystem::read_symlink(kOwnProgram).parent_path().parent_path() / "lib" / name;
}

// Searches PATH. Returns `name` itself if that finds nothing.
inline std::filesystem::path findProgram(const std::string& name) {
  const char* search = std::getenv("PATH");
  std::istringstream folders(search != nullptr && name.find('/') == std::string::npos ? search : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (auto path = std::filesystem::path(folder) / name; ::access(path.c_str(), X_OK) == 0) return path;
  }
  return name;
}

// Settings for `driver`: "nvidia", "soft" or a path. Fails unless it starts and has a GPU.
inline Result<listener::Settings> settingsForDriver(const std::string& driver) {
  const std::string path = driver == "nvidia" ? "libcuda.so.1"
                           : driver == "soft" ? (libraryFolder("fargpu-soft") / "libcuda.so.1").string()
                                              : std::filesystem::absolute(driver).string();
  FARGPU_LET(gpus, listener::probeDriver(kOwnProgram, path));
  return listener::Settings{.program = kOwnProgram, .driver = path, .gpus = gpus};
}

}  // namespace fargpu::cli
