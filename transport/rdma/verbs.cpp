#include "transport/rdma/verbs.h"

#include <dlfcn.h>
#include <fmt/core.h>

namespace fargpu::rdma {
namespace {

constinit Verbs loadedVerbs;

Status openLibraries() {
  const auto problem = [] {
    return Error{fmt::format("cannot load the RDMA libraries ({}); install rdma-core", ::dlerror())};
  };
  void* library = ::dlopen("librdmacm.so.1", RTLD_NOW);  // It brings libibverbs.
  if (library == nullptr) return problem();
#define FARGPU_FIND(name)                                                                   \
  loadedVerbs.name = reinterpret_cast<decltype(loadedVerbs.name)>(::dlsym(library, #name)); \
  if (loadedVerbs.name == nullptr) return problem();
  FARGPU_VERBS(FARGPU_FIND)
#undef FARGPU_FIND
  return Ok{};
}

}  // namespace

Status loadVerbs() {
  static const auto* const opened = new Status(openLibraries());  // Lanes may outlast static destructors.
  return *opened;
}

const Verbs& verbs() { return loadedVerbs; }

}  // namespace fargpu::rdma
