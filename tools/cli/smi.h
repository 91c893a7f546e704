#pragma once

#include "transport/base/result.h"

namespace fargpu::cli {

// Prints a table like nvidia-smi's, from the library `nvml`.
Status printSmi(const char* nvml);

}  // namespace fargpu::cli
