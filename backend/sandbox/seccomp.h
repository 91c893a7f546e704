#pragma once

#include "backend/sandbox/sandbox.h"

namespace fargpu::sandbox {

// Makes dangerous system calls fail, and allows the rest: what NVIDIA's driver needs is not documented.
Status denySystemCalls(const Policy& policy);

}  // namespace fargpu::sandbox
