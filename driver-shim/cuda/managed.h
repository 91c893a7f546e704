#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

CUresult freeManaged(Call& call, CUdeviceptr address);

// Gives the program memory at the address that the driver chose for a module's managed variable.
CUresult placeManagedVariable(Call& call, CUdeviceptr address, std::size_t size, Block block);

// Before a context or a module goes. Its work must be done.
void dropMirrorsOf(Call& call, Id owner);

}  // namespace fargpu::shim
