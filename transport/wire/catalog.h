#pragma once

#include <span>

#include "transport/wire/cuda_api.h"

// What the API table says, for logs and traces. The definitions are generated.
namespace fargpu::wire {

struct Function {
  const char* name;
  const char* parameters;  // Their names, with commas between.
  const char* whyRefused;  // Empty if it is supported.
};

// Indexed by id.
std::span<const Function> catalog();

// Null for a code that CUDA does not define.
const char* resultName(int code);

}  // namespace fargpu::wire
