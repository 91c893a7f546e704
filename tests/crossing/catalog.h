#pragma once

#include <span>
#include <string_view>

#include "transport/wire/cuda_api.h"

namespace fargpu::test::crossing {

struct Parameter {
  std::string_view name;
  std::size_t size = 0;
};

// An exported function that is not refused.
struct Function {
  std::string_view symbol;
  std::string_view plain;                          // Without _ptds or _ptsz.
  std::string_view target;                         // What it is an alias of, or else the same as `plain`.
  bool crosses;                                    // Whether the coverage page says so.
  Parameter places[20];                            // Ends with an empty one.
  CUresult (*call)(const char* const* arguments);  // In our libcuda.so.1.
  void (*generatedCase)();

  std::span<const Parameter> parameters() const {
    std::size_t count = 0;
    while (places[count].size != 0) ++count;
    return {places, count};
  }
};

// Generated, and sorted by symbol.
std::span<const Function> catalog();

const Function& functionNamed(std::string_view symbol);

}  // namespace fargpu::test::crossing
