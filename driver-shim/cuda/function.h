#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// Has the worker find up to `count` more of a module's functions, or a library's kernels, along with another request.
class LookAhead {
 public:
  void ask(Client& client, Module& module, wire::FindAhead::Builder request, std::size_t count);
  void take(Client& client, Module& module, wire::FoundAhead::Reader reply) const;

 private:
  std::set<Id> ids_;
};

}  // namespace fargpu::shim
