#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// The program's JIT options. Its arrays are read once, and written only where the driver has a result.
class JitOptions {
 public:
  static CuResult<JitOptions> read(unsigned count, const CUjit_option* options, void** values);

  unsigned count() const { return options_.size(); }
  void describe(capnp::List<wire::JitOption>::Builder out) const;
  void takeResults(capnp::List<wire::JitOption>::Reader results);

 private:
  std::vector<CUjit_option> options_;
  std::vector<void*> given_, last_;
  void** values_ = nullptr;
};

// A whole file, for a call that loads one.
CuResult<std::string> readImageFile(const char* path);
CUresult imageTooLarge();

}  // namespace fargpu::shim
