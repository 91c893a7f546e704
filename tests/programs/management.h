#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "driver.h"

inline void* nvmlSymbol(const char* name) {
  static void* const library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* symbol = library != nullptr ? ::dlsym(library, name) : nullptr;
  EXPECT(symbol != nullptr);
  return symbol;
}
#define NVML(function, ...) reinterpret_cast<decltype(&(function))>(nvmlSymbol(#function))(__VA_ARGS__)
