#pragma once

#include <filesystem>

#include "backend/listener/listener.h"

// Where our own files are. They are found from the executable, so the whole tree can be moved.
namespace fargpu::cli {

// Stays right when an upgrade replaces the file.
inline constexpr const char* kOwnProgram = "/proc/self/exe";

inline std::filesystem::path libraryFolder(const char* name) {
  return std::filesystem::read_symlink(kOwnProgram).parent_path().parent_path() / "lib" / name;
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
