#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/cuda/function.h"
#include "driver-shim/cuda/jit_options.h"
#include "driver-shim/cuda/managed.h"
#include "transport/wire/module_image.h"

namespace fargpu::shim {
namespace {

constexpr std::size_t kMaxLinkInputs = 65536;

// The kernels of an image this small are found as it is loaded.
constexpr std::size_t kSmallImageBytes = kMiB, kFewKernels = 16;

struct GivenOptions {
  unsigned count = 0;
  CUjit_option* options = nullptr;
  void** values = nullptr;
};

// An image as the Load message carries it.
struct Image {
  Bytes single;
  std::vector<std::byte> joined;  // If it was linked from others.

  Bytes bytes() const { return joined.empty() ? single : joined; }
};

CuResult<Image> gather(const void* data, std::size_t limit) {
  if (data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto wrapper =
      wire::isWrapper(data, limit) ? loadAt<wire::FatbinWrapper>(data) : wire::FatbinWrapper{.image = data};
  if (wrapper.image == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  std::vector<const void*> parts = {wrapper.image};
  if (wrapper.version == wire::FatbinWrapper::kLinked && wrapper.inputs != nullptr) {
    for (auto* input = wrapper.inputs; *input != nullptr && parts.size() < kMaxLinkInputs; ++input)
      parts.push_back(*input);
  }

  Image image;
  for (const void* part : parts) {
    const auto size = wire::measureImage(part, limit - image.joined.size());
    if (!size) return limit == wire::kMaxPayload ? imageTooLarge() : CUDA_ERROR_INVALID_IMAGE;
    image.single = bytesAt(part, *size);
    if (parts.size() == 1) break;
    image.joined.insert(image.joined.end(), image.single.begin(), image.single.end());
    image.joined.resize(wire::padded(image.joined.size()));
  }
  return image;
}

Ref<Module> makeModuleOf(Client& client, const Module& library, const Ref<Context>& context) {
  Ref<Module> module = client.make<CUmodule>(context);
  module->code = library.code;
  module->library = library.id;
  return module;
}

template <typename Handle>
CUresult load(Call& call, Handle* handle, const void* data, const GivenOptions& given,
              std::size_t limit = wire::kMaxPayload) {
  constexpr bool kLibrary = std::is_same_v<Handle, CUlibrary>;
  Ref<Context> context;
  if constexpr (!kLibrary) {
    FARGPU_LET(current, call.context());
    context = current;
  }
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(jit, JitOptions::read(given.count, given.options, given.values));
  FARGPU_LET(image, gather(data, limit));

  Client& client = call.client();
  const Ref<Module> module = client.make<Handle>(context);
  Request request(call, wire::Message::LOAD, image.bytes());
  auto body = request.body<wire::Load>();
  body.setId(module->id);
  body.setLibrary(kLibrary);
  body.setLinked(!image.joined.empty());
  jit.describe(body.initOptions(jit.count()));

  // A library's load waits for no kernel, but what we do ahead of the program might.
  const auto current = call.context();
  Ref<Module> inContext;
  if (kLibrary && current && client.wantsModules && client.captures.empty() && !client.waitsForHost()) {
    inContext = makeModuleOf(client, *module, *current);
    body.setModule(inContext->id);
  }
  Module& searched = inContext ? *inContext : *module;
  LookAhead ahead;
  if (image.bytes().size() <= kSmallImageBytes && (searched.context || !client.anyBusy()))
    ahead.ask(client, searched, body.initAhead(), kFewKernels);
  searched.listed = 0;  // It may have more than a few.

  const CUresult result = request.ask();
  const auto reply = request.reply<wire::LoadResult>();
  jit.takeResults(reply.getOptions());
  FARGPU_CHECK(result);
  FARGPU_CHECK(client.add(module));
  if (inContext && reply.getGotModule() && client.add(inContext, module->id) == CUDA_SUCCESS)
    module->modules[inContext->context->id] = inContext->id;
  ahead.take(client, searched, reply.getAhead());
  if (kLibrary) client.lastLibrary = module->id, client.wantsModules = false;
  return store(handle, handleOf<Handle>(module->id));
}

template <typename Handle>
CUresult loadFile(Call& call, Handle* handle, const char* path, const GivenOptions& given) {
  FARGPU_LET(bytes, readImageFile(path));
  if (wire::isWrapper(bytes.data(), bytes.size())) return CUDA_ERROR_INVALID_IMAGE;
  return load(call, handle, bytes.c_str(), given, bytes.size() + 1);
}

CUresult findGlobal(Call& call, CUdeviceptr* address, std::size_t* size, const Ref<Module>& module, const char* name,
                    bool managed = false) {
  const CuResult<Ref<Context>> current = call.context();
  if (!managed) FARGPU_TRY(current);
  FARGPU_CHECK(checkName(name));
  if (address == nullptr && size == nullptr) return CUDA_ERROR_INVALID_VALUE;

  // The runtime asks again for each copy to or from a symbol.
  const Ref<Context> context = module->context ? module->context : current ? *current : nullptr;
  const std::pair key{context ? context->serial : 0, std::string(name)};
  if (const auto known = module->globals.find(key);
      !managed && known != module->globals.end() && !call.session().lost()) {
    storeIfWanted(address, known->second.address);
    storeIfWanted(size, known->second.size);
    return CUDA_SUCCESS;
  }
  Request request(call, wire::Message::FIND_GLOBAL);
  auto body = request.body<wire::FindGlobal>();
  body.setParent(request.uses(module));
  body.setOwner(module->library);
  body.setName(name);
  body.setManaged(managed);
  FARGPU_CHECK(request.ask());

  const auto found = request.reply<wire::FindGlobalResult>();
  Block block{.kind = Block::Kind::kGlobal, .module = module->library != 0 ? module->library : module->id};
  // A library has one copy of a managed variable, whatever contexts come and go.
  const bool everywhere = found.getManaged() && (module->library != 0 || !module->context);
  if (context && !everywhere) {
    block.context = context->ownerId();
    block.device = context->device;
  }
  if (found.getManaged()) {
    FARGPU_CHECK(placeManagedVariable(call, found.getAddress(), found.getSize(), block));
  } else {
    call.client().memory.reserveAndAdd(found.getAddress(), found.getSize(), block);
    module->globals[key] = {found.getAddress(), found.getSize()};
  }
  storeIfWanted(address, found.getAddress());
  storeIfWanted(size, found.getSize());
  return CUDA_SUCCESS;
}

}  // namespace

CUresult front::cuModuleLoad(Call& call, CUmodule* module, const char* fname) {
  return loadFile(call, module, fname, {});
}

CUresult front::cuModuleLoadData(Call& call, CUmodule* module, const void* image) {
  return load(call, module, image, {});
}

CUresult front::cuModuleLoadDataEx(Call& call, CUmodule* module, const void* image, unsigned numOptions,
                                   CUjit_option* options, void** optionValues) {
  return load(call, module, image, {numOptions, options, optionValues});
}

// Library options only let the driver keep pointers into the caller's memory, so none is sent.
CUresult front::cuLibraryLoadData(Call& call, CUlibrary* library, const void* code, CUjit_option* jitOptions,
                                  void** jitOptionsValues, unsigned numJitOptions, CUlibraryOption*, void**, unsigned) {
  return load(call, library, code, {numJitOptions, jitOptions, jitOptionsValues});
}

CUresult front::cuLibraryLoadFromFile(Call& call, CUlibrary* library, const char* fileName, CUjit_option* jitOptions,
                                      void** jitOptionsValues, unsigned numJitOptions, CUlibraryOption*, void**,
                                      unsigned) {
  return loadFile(call, library, fileName, {numJitOptions, jitOptions, jitOptionsValues});
}

CUresult front::cuModuleUnload(Call& call, CUmodule hmod) {
  FARGPU_LET(module, call.find(hmod));
  if (module->library != 0) return CUDA_ERROR_NOT_PERMITTED;
  if (call.process().exiting) return CUDA_SUCCESS;
  dropMirrorsOf(call, module->id);
  call.client().memory.removeOwnedBy(module->id);
  return remote::cuModuleUnload(call, hmod);
}

CUresult front::cuLibraryUnload(Call& call, CUlibrary library) {
  FARGPU_LET(found, call.find(library));
  if (call.process().exiting) return CUDA_SUCCESS;
  dropMirrorsOf(call, found->id);
  call.client().memory.removeOwnedBy(found->id);
  return remote::cuLibraryUnload(call, library);
}

CUresult front::cuLibraryGetModule(Call& call, CUmodule* pMod, CUlibrary library) {
  FARGPU_LET(context, call.context());
  FARGPU_LET(parent, call.find(library));
  Client& client = call.client();
  client.wantsModules |= parent->id == client.lastLibrary;
  Id& known = parent->modules[context->ownerId()];
  if (!client.find<CUmodule>(known)) {
    const Ref<Module> module = makeModuleOf(client, *parent, context);
    FARGPU_CHECK(remote::cuLibraryGetModule(call, *module, library));
    FARGPU_CHECK(client.add(module, parent->id));
    if (!client.find<CUmodule>(known)) known = module->id;  // Another thread may have come first.
  }
  return store(pMod, handleOf<CUmodule>(known));
}

CUresult front::cuModuleGetGlobal_v2(Call& call, CUdeviceptr* dptr, size_t* bytes, CUmodule hmod, const char* name) {
  FARGPU_LET(module, call.find(hmod));
  return findGlobal(call, dptr, bytes, module, name);
}

CUresult front::cuLibraryGetGlobal(Call& call, CUdeviceptr* dptr, size_t* bytes, CUlibrary library, const char* name) {
  FARGPU_LET(module, call.find(library));
  return findGlobal(call, dptr, bytes, module, name);
}

CUresult front::cuLibraryGetManaged(Call& call, CUdeviceptr* dptr, size_t* bytes, CUlibrary library, const char* name) {
  FARGPU_LET(module, call.find(library));
  return findGlobal(call, dptr, bytes, module, name, true);
}

}  // namespace fargpu::shim
