#pragma once

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/device/library.h"

namespace fargpu::soft {

// What a CUkernel names.
struct LibraryKernel {
  CUlibrary library;
  std::shared_ptr<Kernel> kernel;
};

// `handle` is a CUfunction, or a CUkernel that stands for its function in `context`.
Outcome<CUfunction> functionHandleIn(Driver& driver, const Context& context, void* handle);
Outcome<std::shared_ptr<Function>> functionIn(Driver& driver, const Context& context, void* handle);

template <typename Body>
CUresult onFunction(CUfunction handle, const Body& body) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_LET(function, functionIn(driver, context, handle));
    return body(driver, *function);
  });
}

}  // namespace fargpu::soft
