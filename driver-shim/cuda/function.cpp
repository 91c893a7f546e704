#include "driver-shim/cuda/function.h"

#include "api/entries.h"
#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

constexpr int kCacheConfig = -1;  // Kept among a kernel's attributes.

void takeLayout(Code& code, wire::Layout::Reader layout) {
  const auto offsets = layout.getOffsets(), sizes = layout.getSizes();
  if (offsets.size() != sizes.size()) throw wire::Malformed("a kernel's parameters do not add up");
  std::vector<Code::Parameter> parameters;
  for (unsigned i = 0; i < offsets.size(); ++i) {
    const std::size_t end = std::size_t{offsets[i]} + sizes[i];
    if (end > wire::kMaxArgumentBytes) throw wire::Malformed("a kernel's parameters are too large");
    parameters.push_back({offsets[i], sizes[i]});
    code.argumentBytes = std::max(code.argumentBytes, end);
  }
  code.parameters = std::move(parameters);
}

const Ref<Code>& codeIn(Module& module, const char* name) {
  Ref<Code>& code = (*module.code)[name];
  if (!code) code = std::make_shared<Code>(Code{.name = name});
  return code;
}

// Finding a function may load it, so the worker looks ahead only in a module that is much used, and by no more than
// twice as many as the program has asked for.
std::size_t dueAhead(const Module& module) {
  constexpr std::size_t kMuchUsed = 16;
  return module.asked < kMuchUsed
             ? 0
             : std::min(3 * module.asked - std::min(3 * module.asked, module.listed), wire::kMaxFoundAhead);
}

// `known` remembers the answer, so that the same question gives the same handle.
template <typename Handle>
CUresult findFunction(Call& call, Handle* handle, Id& known, Id parent, const Ref<Context>& context,
                      const Ref<Code>& code, Module* module = nullptr) {
  Client& client = call.client();
  if (!client.find<Handle>(known)) {
    const Ref<Function> function = client.make<Handle>(context);
    function->code = code;
    function->parent = parent;
    Request request(call, wire::Message::FIND_FUNCTION);
    auto body = request.body<wire::FindFunction>();
    body.setId(request.changes(*function));
    body.setParent(parent);
    body.setName(code->name);
    LookAhead ahead;
    if (module != nullptr && dueAhead(*module) > 0) ahead.ask(client, *module, body.initAhead(), dueAhead(*module));
    FARGPU_CHECK(request.ask());
    const auto reply = request.reply<wire::FindFunctionResult>();
    takeLayout(*code, reply.getLayout());
    FARGPU_CHECK(client.add(function, parent));
    if (!client.find<Handle>(known)) known = function->id;  // Another thread may have come first.
    if (module != nullptr) ahead.take(client, *module, reply.getAhead());
  }
  if (module != nullptr && !std::exchange(client.find<Handle>(known)->asked, true)) ++module->asked;
  return store(handle, handleOf<Handle>(known));
}

// A mirror does not keep the order of writes within a block, so these could take a flag for data that has not come.
bool isNcclCollective(std::string_view name) {
  return std::ranges::any_of(std::array{"ncclDevKernel_", "ncclKernel_", "ncclSymDevKernel_", "ncclSymkDevKernel_"},
                             [&](const char* family) { return name.find(family) != std::string_view::npos; });
}

template <typename Handle>
CUresult findByName(Call& call, Handle* handle, Module& module, const char* name) {
  FARGPU_CHECK(checkName(name));
  if (isNcclCollective(name)) {
    return unsupported("NCCL between GPUs",
                       "its kernels and the CPU signal each other within blocks of host memory. Use "
                       "another backend, such as PyTorch's gloo");
  }
  return findFunction(call, handle, module.functions[name], module.id, module.context, codeIn(module, name), &module);
}

template <typename Handle, typename Parent>
CUresult enumerate(Call& call, Handle* handles, unsigned count, Parent parent) {
  FARGPU_LET(module, call.find(parent));
  if (handles == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Request request(call, wire::Message::LIST_FUNCTIONS);
  auto body = request.body<wire::ListFunctions>();
  body.setParent(request.uses(module));
  body.setCount(count);
  FARGPU_CHECK(request.ask());
  const auto names = request.reply<wire::ListFunctionsResult>().getNames();
  for (unsigned i = 0; i < std::min(count, names.size()); ++i)
    FARGPU_CHECK(findByName(call, &handles[i], *module, names[i].cStr()));
  return CUDA_SUCCESS;
}

// Libraries set the same values before every launch. A change may alter any answer about the kernel.
template <typename Send>
CUresult change(Call& call, CUfunction handle, int kind, int value, CUdevice device, Send send) {
  FARGPU_LET(function, call.find(handle));
  Code& code = *function->code;
  const Ref<Context> context = call.currentContext();
  const Code::Setting setting{function->id, device, context ? context->revision : 0, value};
  if (auto last = code.settings.find(kind); last != code.settings.end() && last->second == setting) return CUDA_SUCCESS;
  code.settings.erase(kind);
  const std::uint64_t revision = ++code.revision;
  const CUresult result = send();
  if (result == CUDA_SUCCESS && code.revision == revision) code.settings[kind] = setting;
  ++code.revision;
  code.answers.clear();
  code.provenShapes.clear();
  code.lastProven = {};
  return result;
}

CUfunction asFunction(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }

// The runtime asks for every attribute in turn, so the second question fetches them all. Empty if the driver must say.
std::optional<int> knownAttribute(Call& call, const Ref<Function>& function, unsigned which,
                                  std::optional<CUdevice> device) {
  if (!function || !std::exchange(function->code->attributeAsked, true)) return std::nullopt;
  Request request(call, wire::Message::KERNEL_ATTRIBUTES);
  auto body = request.body<wire::KernelAttributes>();
  body.setFunction(request.uses(function));
  body.setOnDevice(device.has_value());
  body.setDevice(device.value_or(0));
  if (request.askOnce() != CUDA_SUCCESS) return std::nullopt;
  const auto reply = request.reply<wire::KernelAttributesResult>();
  const auto values = reply.getValues();
  const auto known = reply.getKnown();
  return which < std::min(values.size(), known.size()) && known[which] ? std::optional(values[which]) : std::nullopt;
}

// For the block sizes that CUDA would try, largest first, when shared memory depends on the block size.
CUresult searchBlockSizes(Call& call, int* minGridSize, int* blockSize, CUfunction function,
                          CUoccupancyB2DSize sharedBytesFor, int limit, unsigned flags) {
  FARGPU_LET(context, call.context());
  if (minGridSize == nullptr || blockSize == nullptr || limit < 0) return CUDA_ERROR_INVALID_VALUE;
  const Device& device = call.client().devices[context->device];
  const int warp = std::max(device.attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE), 1);
  int largest = 0;
  FARGPU_CHECK(remote::cuFuncGetAttribute(call, &largest, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  if (limit > 0) largest = std::min(largest, limit);

  int bestSize = 0, bestBlocks = 0;
  for (int size = largest; size > 0; size = (size - 1) / warp * warp) {
    const std::size_t shared = call.unlocked([&] { return sharedBytesFor(size); });
    int blocks = 0;
    FARGPU_CHECK(
        remote::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(call, &blocks, function, size, shared, flags));
    if (blocks * size > bestBlocks * bestSize) bestSize = size, bestBlocks = blocks;
    if (bestBlocks * bestSize == device.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)) break;
  }
  *minGridSize = bestBlocks * device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return store(blockSize, bestSize);
}

}  // namespace

void LookAhead::ask(Client& client, Module& module, wire::FindAhead::Builder request, std::size_t count) {
  request.setSkip(module.listed);
  module.listed += count;
  auto ids = request.initIds(count);
  for (unsigned i = 0; i < count; ++i) ids.set(i, *ids_.insert(client.nextId()).first);
}

void LookAhead::take(Client& client, Module& module, wire::FoundAhead::Reader reply) const {
  for (const auto found : reply.getFunctions()) {
    if (!ids_.contains(found.getId())) throw wire::Malformed("a function has an id that we did not offer");
    const ObjectKind kind = module.kind == ObjectKind::kLibrary ? ObjectKind::kKernel : ObjectKind::kFunction;
    const auto function = std::make_shared<Function>(
        Function{{found.getId(), kind, module.context}, codeIn(module, found.getName().cStr()), module.id});
    takeLayout(*function->code, found.getLayout());
    Id& known = module.functions[function->code->name];
    if (client.add(function, module.id) == CUDA_SUCCESS && !client.find<CUfunction>(known)) known = function->id;
  }
}

CUresult front::cuModuleGetFunction(Call& call, CUfunction* hfunc, CUmodule hmod, const char* name) {
  FARGPU_LET(module, call.find(hmod));
  return findByName(call, hfunc, *module, name);
}

CUresult front::cuLibraryGetKernel(Call& call, CUkernel* pKernel, CUlibrary library, const char* name) {
  FARGPU_LET(module, call.find(library));
  return findByName(call, pKernel, *module, name);
}

CUresult front::cuModuleEnumerateFunctions(Call& call, CUfunction* functions, unsigned numFunctions, CUmodule mod) {
  return enumerate(call, functions, numFunctions, mod);
}

CUresult front::cuLibraryEnumerateKernels(Call& call, CUkernel* kernels, unsigned numKernels, CUlibrary lib) {
  return enumerate(call, kernels, numKernels, lib);
}

CUresult front::cuKernelGetFunction(Call& call, CUfunction* pFunc, CUkernel kernel) {
  FARGPU_LET(context, call.context());
  FARGPU_LET(parent, call.find(kernel));
  return findFunction(call, pFunc, parent->functions[context->ownerId()], parent->id, context, parent->code);
}

CUresult front::cuKernelGetLibrary(Call& call, CUlibrary* pLib, CUkernel kernel) {
  FARGPU_LET(found, call.find(kernel));
  return store(pLib, handleOf<CUlibrary>(found->parent));
}

CUresult front::cuFuncGetModule(Call& call, CUmodule* hmod, CUfunction hfunc) {
  FARGPU_LET(function, call.find(hfunc));
  Id parent = function->parent;
  if (call.client().find<CUmodule>(parent)) return store(hmod, handleOf<CUmodule>(parent));
  if (const auto kernel = call.client().find<CUkernel>(parent)) parent = kernel->parent;
  return cuLibraryGetModule(call, hmod, handleOf<CUlibrary>(parent));
}

CUresult front::cuFuncGetName(Call& call, const char** name, CUfunction hfunc) {
  FARGPU_LET(function, call.find(hfunc));
  return store(name, function->code->name.c_str());
}

CUresult front::cuKernelGetName(Call& call, const char** name, CUkernel hfunc) {
  return cuFuncGetName(call, name, asFunction(hfunc));
}

CUresult front::cuFuncGetParamInfo(Call& call, CUfunction func, size_t paramIndex, size_t* paramOffset,
                                   size_t* paramSize) {
  FARGPU_LET(function, call.find(func));
  const std::vector<Code::Parameter>& parameters = function->code->parameters;
  if (paramIndex >= parameters.size()) return CUDA_ERROR_INVALID_VALUE;
  storeIfWanted(paramSize, parameters[paramIndex].size);
  return store(paramOffset, parameters[paramIndex].offset);
}

CUresult front::cuKernelGetParamInfo(Call& call, CUkernel kernel, size_t paramIndex, size_t* paramOffset,
                                     size_t* paramSize) {
  return cuFuncGetParamInfo(call, asFunction(kernel), paramIndex, paramOffset, paramSize);
}

CUresult front::cuFuncGetAttribute(Call& call, int* pi, CUfunction_attribute attrib, CUfunction hfunc) {
  FARGPU_TRY(call.context());
  const auto value = knownAttribute(call, call.client().find<CUfunction>(idOf(hfunc)), attrib, std::nullopt);
  return value ? store(pi, *value) : remote::cuFuncGetAttribute(call, pi, attrib, hfunc);
}

CUresult front::cuKernelGetAttribute(Call& call, int* pi, CUfunction_attribute attrib, CUkernel kernel, CUdevice dev) {
  const auto value = knownAttribute(call, call.client().find<CUkernel>(idOf(kernel)), attrib, dev);
  return value ? store(pi, *value) : remote::cuKernelGetAttribute(call, pi, attrib, kernel, dev);
}

CUresult front::cuFuncSetAttribute(Call& call, CUfunction hfunc, CUfunction_attribute attrib, int value) {
  FARGPU_LET(context, call.context());
  return change(call, hfunc, attrib, value, context->device,
                [&] { return remote::cuFuncSetAttribute(call, hfunc, attrib, value); });
}

CUresult front::cuKernelSetAttribute(Call& call, CUfunction_attribute attrib, int val, CUkernel kernel, CUdevice dev) {
  return change(call, asFunction(kernel), attrib, val, dev,
                [&] { return remote::cuKernelSetAttribute(call, attrib, val, kernel, dev); });
}

CUresult front::cuFuncSetCacheConfig(Call& call, CUfunction hfunc, CUfunc_cache config) {
  FARGPU_LET(context, call.context());
  return change(call, hfunc, kCacheConfig, config, context->device,
                [&] { return remote::cuFuncSetCacheConfig(call, hfunc, config); });
}

CUresult front::cuKernelSetCacheConfig(Call& call, CUkernel kernel, CUfunc_cache config, CUdevice dev) {
  return change(call, asFunction(kernel), kCacheConfig, config, dev,
                [&] { return remote::cuKernelSetCacheConfig(call, kernel, config, dev); });
}

// Occupancy depends on this, so answers given before it no longer count.
CUresult front::cuCtxSetCacheConfig(Call& call, CUfunc_cache config) {
  FARGPU_LET(context, call.context());
  FARGPU_CHECK(remote::cuCtxSetCacheConfig(call, config));
  ++context->revision;
  return CUDA_SUCCESS;
}

CUresult front::cuOccupancyMaxPotentialBlockSizeWithFlags(Call& call, int* minGridSize, int* blockSize, CUfunction func,
                                                          CUoccupancyB2DSize sharedBytesFor, size_t dynamicSMemSize,
                                                          int blockSizeLimit, unsigned flags) {
  if (sharedBytesFor != nullptr)
    return searchBlockSizes(call, minGridSize, blockSize, func, sharedBytesFor, blockSizeLimit, flags);
  return remote::cuOccupancyMaxPotentialBlockSizeWithFlags(call, minGridSize, blockSize, func, nullptr, dynamicSMemSize,
                                                           blockSizeLimit, flags);
}

CUresult front::cuOccupancyMaxPotentialBlockSize(Call& call, int* minGridSize, int* blockSize, CUfunction func,
                                                 CUoccupancyB2DSize sharedBytesFor, size_t dynamicSMemSize,
                                                 int blockSizeLimit) {
  return cuOccupancyMaxPotentialBlockSizeWithFlags(call, minGridSize, blockSize, func, sharedBytesFor, dynamicSMemSize,
                                                   blockSizeLimit, CU_OCCUPANCY_DEFAULT);
}

}  // namespace fargpu::shim
