#pragma once

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "transport/base/bytes.h"

// Each fuzzer defines the first two. They are linked with libfuzzer.cpp or, in an ordinary build, with replay.cpp.
namespace fargpu::fuzz {

// Returns whether the parser took the input as sound. A fault ends the process.
bool feed(std::string_view input);

// Sound inputs, which between them reach as much of the parser as they can.
std::vector<std::string> seeds();

inline void insist(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "fuzz: it should hold that %s\n", what);
  std::abort();
}

inline std::string contentsOf(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  insist(file.is_open(), (path.string() + " can be read").c_str());
  return (std::ostringstream() << file.rdbuf()).str();
}

template <typename T>
void append(std::string& input, const T& value) {
  input.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The next `size` bytes, or all that are left.
inline std::string_view take(std::string_view& input, std::size_t size) {
  const std::string_view taken = input.substr(0, size);
  input.remove_prefix(taken.size());
  return taken;
}

// Bytes past the end of the input are zero.
template <typename T>
T take(std::string_view& input) {
  std::array<char, sizeof(T)> bytes{};
  take(input, sizeof(T)).copy(bytes.data(), bytes.size());
  return loadAt<T>(bytes.data());
}

}  // namespace fargpu::fuzz
