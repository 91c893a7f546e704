#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "expect.h"

// The driver is opened at run time, so building needs no copy of it.
inline void* findSymbol(const char* name) {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? ::dlsym(library, name) : nullptr;
}

inline void* driverSymbol(const char* name) {
  void* symbol = findSymbol(name);
  if (symbol != nullptr) return symbol;
  std::fprintf(stderr, "%s\n", ::dlerror());
  std::exit(1);
}

// Quoted by a second macro, so that cuda.h's renaming to _v2 applies first.
#define QUOTED(name) #name
#define DRIVER(function, ...) reinterpret_cast<decltype(&(function))>(driverSymbol(QUOTED(function)))(__VA_ARGS__)

inline void enterPrimaryContext() {
  CUcontext context = nullptr;
  CUDA(DRIVER(cuDevicePrimaryCtxRetain, &context, 0));
  CUDA(DRIVER(cuCtxSetCurrent, context));
}

inline std::string besideProgram(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

inline std::string contentsOf(const std::string& path) {
  std::ostringstream contents;
  EXPECT(contents << std::ifstream(path, std::ios::binary).rdbuf());
  return contents.str();
}
