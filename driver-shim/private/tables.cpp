// The tables behind cuGetExportTable. NVIDIA does not document them. Their layouts are those that the ZLUDA, LUPINE
// and fakecuda projects have published; a slot is named for what it is seen to do.
#include <pthread.h>

#include "api/entries.h"
#include "driver-shim/cuda/boundary.h"
#include "driver-shim/private/handshake.h"
#include "transport/base/log.h"
#include "transport/base/text.h"

namespace fargpu::shim {
namespace {

// Turns `body(Call&, Args...)` into a function that the runtime can call.
template <auto kBody>
struct Slot;
template <typename... Args, CUresult (*kBody)(Call&, Args...)>
struct Slot<kBody> {
  static CUresult call(Args... args) { return enter({}, kBody, args...); }
};

template <typename Function>
const void* address(Function* function) {
  return reinterpret_cast<const void*>(function);
}

template <auto kBody>
const void* slot() {
  return address(Slot<kBody>::call);
}

CUresult unknownSlot() {
  return enter(
      {.beforeInit = true}, +[](Call&) {
        return unsupported("a function in one of NVIDIA's private driver tables",
                           "this CUDA library is newer than fargpu knows");
      });
}

CUresult succeed() { return CUDA_SUCCESS; }
CUresult decline() { return CUDA_ERROR_NOT_SUPPORTED; }

using Table = std::vector<const void*>;

// Slot 0 holds the table's size in bytes, unless `filled` says otherwise.
Table table(std::size_t slots, std::initializer_list<std::pair<std::size_t, const void*>> filled) {
  Table made(slots, address(unknownSlot));
  made[0] = reinterpret_cast<const void*>(slots * sizeof(void*));
  for (const auto& [index, function] : filled) made.at(index) = function;
  return made;
}

const Table* findTable(std::string_view uuid);
constexpr std::string_view kRuntimeUuid = "6bd5fb6c5bf4e74a8987d93912fd9df9";
constexpr std::string_view kHandshakeUuid = "d4082055bde6704b8d34ba123c66e1f2";

// Does not retain it: counting the devices must not open a context on each.
CUresult primaryContext(Call& call, CUcontext* context, CUdevice ordinal) {
  FARGPU_LET(device, call.client().device(ordinal));
  return store(context, handleOf<CUcontext>(device->primary->id));
}

CUresult loadModule(Call& call, CUmodule* module, const void* image) {
  return front::cuModuleLoadData(call, module, image);
}

CUresult loadModuleImageFirst(Call& call, const void* image, CUmodule* module) {
  return loadModule(call, module, image);
}

// Flags that a profiler would set, one for each call that it hooks.
template <std::size_t kCount>
void profilerHooks(void** flags, std::size_t* count) {
  static std::array<std::uint32_t, kCount> none{};
  *flags = none.data();
  *count = kCount;
}

CuResult<Ref<Context>> storageOwner(Call& call, CUcontext handle) {
  const bool current = handle == nullptr || reinterpret_cast<std::intptr_t>(handle) == -1;
  Ref<Context> context = current ? call.currentContext() : call.client().find<CUcontext>(idOf(handle));
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context;
}

CUresult storagePut(Call& call, CUcontext handle, void* key, void* value, StoredValue::Destructor destructor) {
  FARGPU_LET(context, storageOwner(call, handle));
  context->storage[key] = {value, destructor};
  return CUDA_SUCCESS;
}

CUresult storageDelete(Call& call, CUcontext handle, void* key) {
  FARGPU_LET(context, storageOwner(call, handle));
  context->storage.erase(key);
  return CUDA_SUCCESS;
}

CUresult storageGet(Call& call, void** value, CUcontext handle, void* key) {
  FARGPU_LET(context, storageOwner(call, handle));
  const auto found = context->storage.find(key);
  return found == context->storage.end() ? CUDA_ERROR_INVALID_HANDLE : store(value, found->second.value);
}

CUresult checkContext(CUcontext, std::uint32_t* flagged) { return store(flagged, 0); }

CUresult handshake(Call& call, std::uint32_t runtimeVersion, std::uint64_t unixSeconds, Answer* answer) {
  std::vector<DeviceIdentity> identities;
  for (const Device& device : call.client().devices) {
    identities.push_back({std::to_array(device.uuid.bytes), device.attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                          device.attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                          device.attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)});
  }
  const Challenge challenge{static_cast<std::uint32_t>(call.client().driverVersion),
                            runtimeVersion,
                            static_cast<std::uint32_t>(::getpid()),
                            static_cast<std::uint32_t>(::pthread_self()),
                            findTable(kRuntimeUuid)->data(),
                            findTable(kHandshakeUuid)->data(),
                            slot<handshake>(),
                            unixSeconds};
  return store(answer, answerChallenge(challenge, identities));
}

// cuBLAS asks these three on every matrix product, and seems to keep its state under the answers.
CUresult contextSerial(Call& call, CUcontext context, unsigned long long* serial) {
  return context == nullptr ? store(serial, 0) : front::cuCtxGetId(call, context, serial);
}

CUresult streamToken(Call& call, CUcontext, CUstream handle, const StreamToken** token) {
  FARGPU_LET(stream, call.stream(handle));
  if (!stream->token) {
    stream->token = std::make_unique<StreamToken>();
    FARGPU_CHECK(front::cuStreamGetId(call, handle, &stream->token->serial));
  }
  return store(token, stream->token.get());
}

CUresult streamSerial(CUcontext, const StreamToken* token, unsigned long long* serial) {
  return token != nullptr ? store(serial, token->serial) : CUDA_ERROR_INVALID_VALUE;
}

CUresult listFunctions(Call& call, CUmodule module, std::vector<std::pair<CUfunction, const char*>>* named) {
  unsigned count = 0;
  FARGPU_CHECK(remote::cuModuleGetFunctionCount(call, &count, module));
  std::vector<CUfunction> functions(count);
  if (count > 0) FARGPU_CHECK(front::cuModuleEnumerateFunctions(call, functions.data(), count, module));
  for (CUfunction function : functions) {
    const char* name = nullptr;
    FARGPU_CHECK(front::cuFuncGetName(call, &name, function));
    named->emplace_back(function, name);
  }
  return CUDA_SUCCESS;
}

// cuFFT finds the kernel of a module with this, as it does not know the name. Returns how many there are.
std::size_t visitFunctions(CUcontext, CUmodule module, void (*visit)(void*, CUfunction, const char*), void* data) {
  std::vector<std::pair<CUfunction, const char*>> named;
  if (Slot<listFunctions>::call(module, &named) != CUDA_SUCCESS) return 0;
  for (const auto& [function, name] : named) {
    if (visit != nullptr) visit(data, function, name);
  }
  return named.size();
}

const Table* findTable(std::string_view uuid) {
  static const auto& tables = *new std::map<std::string_view, Table>{
      {kRuntimeUuid, table(13, {{1, slot<loadModule>()},
                                {2, slot<primaryContext>()},
                                {6, slot<loadModule>()},
                                {7, address(succeed)},
                                {8, slot<loadModuleImageFirst>()},
                                {12, address(succeed)}})},
      {kHandshakeUuid, table(3, {{1, slot<handshake>()}})},
      {"a094798c2e742e7493f20800200c0a66",
       table(7, {{2, address(profilerHooks<1024>)}, {6, address(profilerHooks<14>)}})},
      // cuBLAS keeps its state under the context that slot 2 gives.
      {"42d85a8123f6cb478298f6e78a3aecdc", table(3, {{1, address(succeed)}, {2, slot<front::cuCtxGetCurrent>()}})},
      {"c693336e1121df11a8c368f355d89593",
       table(4, {{0, slot<storagePut>()}, {1, slot<storageDelete>()}, {2, slot<storageGet>()}, {3, nullptr}})},
      {"263e88607cd2614392f6bbd5006dfa7e", table(4, {{2, address(checkContext)}, {3, address(succeed)}})},
      {"21318c60971432488ca641ff7324c8f2",
       table(96, {{4, slot<contextSerial>()}, {39, address(streamSerial)}, {51, slot<streamToken>()}})},
      {"6e163fbeb958444d835ce182aff1991e", table(105, {{7, address(visitFunctions)}})},
      // cuBLASLt crashes on Hopper without this table, but does without what its slot gives, as some GPUs have none.
      {"1734dc26800d47458726c0f1e7dd8bca", table(17, {{4, address(decline)}})},
      // Every runtime from 12.9 asks for this one, and does without it.
      {"f8cff95121468b4eb9e2fb469e7c0dd9", {}},
      // So does NVRTC with this one.
      {"da9151d33ae6cc41a5c04f26d533e328", {}},
  };
  const auto found = tables.find(uuid);
  return found == tables.end() ? nullptr : &found->second;
}

}  // namespace

CUresult front::cuGetExportTable(Call&, const void** ppExportTable, const CUuuid* pExportTableId) {
  if (ppExportTable == nullptr || pExportTableId == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *ppExportTable = nullptr;
  const std::string uuid = toHex(bytesOf(*pExportTableId));
  const Table* found = findTable(uuid);
  if (found == nullptr) return unsupported("NVIDIA's private driver table " + uuid, "its layout is not published");
  return found->empty() ? CUDA_ERROR_NOT_SUPPORTED : store(ppExportTable, found->data());
}

}  // namespace fargpu::shim
