#include "transport/rdma/verbs.h"

#include <dlfcn.h>
#include <fmt/core.h>

namespace fargpu::rdma {
namespace {

Result<Verbs> openLibraries() {
  const auto problem = [] {
    return Error{fmt::format("cannot load the RDMA libraries ({}); install rdma-core", ::dlerror())};
  };
  void* library = ::dlopen("librdmacm.so.1", RTLD_NOW);  // It brings libibverbs.
  if (library == nullptr) return problem();
  Verbs found;
#define FARGPU_FIND(name)                                                       \
  found.name = reinterpret_cast<decltype(found.name)>(::dlsym(library, #name)); \
  if (found.name == nullptr) return problem();
  FARGPU_VERBS(FARGPU_FIND)
#undef FARGPU_FIND
  return found;
}

const Result<Verbs>& libraries() {
  static const auto* const opened = new Result<Verbs>(openLibraries());  // Lanes may outlast static destructors.
  return *opened;
}

}  // namespace

Status loadVerbs() {
  FARGPU_TRY(libraries());
  return Ok{};
}

const Verbs& verbs() { return *libraries(); }

}  // namespace fargpu::rdma
