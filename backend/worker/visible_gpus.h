#pragma once

#include <string>
#include <vector>

#include "backend/worker/setup.h"

namespace fargpu::worker {

// The GPU that `entry` names: an index into `gpus`, or a prefix of just one's UUID. Null if none.
const Gpu* findGpu(const Gpus& gpus, std::string_view entry);

// Applies a program's CUDA_VISIBLE_DEVICES (null if unset) to the GPUs that it was granted, by CUDA's rules: a bad
// entry ends the list, and a repeated one empties it. Returns the worker's own value of that variable.
std::string visibleGpus(const Gpus& granted, const char* wanted);

}  // namespace fargpu::worker
