#include "driver-shim/cuda/managed.h"

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

constexpr std::size_t kManagedAlignment = 512;
constexpr std::size_t kWorthWatching = 256 * kKiB;

CuResult<Ref<Mirror>> newArena(Call& call, const Context& context, std::size_t least) {
  if (least > AddressSpace::kWindowBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  AddressSpace& memory = call.client().memory;
  const std::size_t size = roundUp(least, wire::kManagedGranule);
  FARGPU_LET(address, memory.takeFromWindow(size, true, wire::kManagedGranule));
  CuResult<Ref<Mirror>> arena =
      call.client().mirrors.create(call, {Mirror::Kind::MANAGED, address, address, size, context.id});
  if (arena) {
    (*arena)->space.give(address, size);
  } else {
    memory.giveToWindow(address, size);
  }
  return arena;
}

}  // namespace

// Device memory is mapped in granules, so small blocks share one.
CUresult front::cuMemAllocManaged(Call& call, CUdeviceptr* dptr, size_t bytesize, unsigned flags) {
  FARGPU_LET(current, call.context());
  if (dptr == nullptr || bytesize == 0 || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST))
    return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(call.checkUnsafeCall());
  Context& context = current->base ? *current->base : *current;
  const bool shares = bytesize <= wire::kManagedGranule / 2;
  const std::size_t size = roundUp(bytesize, kManagedAlignment);
  Ref<Mirror> arena;
  std::optional<std::uint64_t> address;
  for (auto each = context.arenas.rbegin(); shares && !address && each != context.arenas.rend(); ++each) {
    arena = *each;
    address = arena->space.take(size);
  }
  if (!address) {
    FARGPU_LET(made, newArena(call, context, bytesize));
    arena = made;
    address = arena->space.take(size);
    if (shares) context.arenas.push_back(arena);
  }
  const std::uint64_t start = address.value_or(0), end = start + size - arena->device;
  ++arena->blocks;
  call.client().memory.add(start, bytesize,
                           {.kind = Block::Kind::kManaged, .context = context.id, .device = context.device});
  FARGPU_CHECK(call.client().mirrors.stand(call, arena, shares ? std::bit_ceil(end) : end));
  // Pinned memory cannot be watched, since other devices may write it.
  if (!arena->watched && arena->standingBytes >= kWorthWatching) call.client().mirrors.watchPages(*arena);
  return store(dptr, start);
}

CUresult freeManaged(Call& call, CUdeviceptr address) {
  Client& client = call.client();
  const AddressSpace::Range range = *client.memory.find(address);
  const Ref<Mirror> arena = client.mirrors.find(address);
  const Ref<Context> context = client.find<CUcontext>(range.value.context);
  if (range.base != address || range.value.module != 0 || !arena || !context) return CUDA_ERROR_INVALID_VALUE;
  client.memory.remove(range);
  const CUresult result = awaitUsersOf(call, context->id, {range.base, range.size});
  arena->space.give(address, roundUp(range.size, kManagedAlignment));
  if (--arena->blocks > 0) return result;
  std::erase(context->arenas, arena);
  client.mirrors.drop(call, arena);
  return result;
}

CUresult placeManagedVariable(Call& call, CUdeviceptr address, std::size_t size, Block block) {
  Client& client = call.client();
  if (client.mirrors.find(address)) return CUDA_SUCCESS;
  const std::uint64_t skew = address % ::getpagesize();
  if (!client.memory.reserve(address, size) ||
      ::mprotect(reinterpret_cast<void*>(address - skew), size + skew, PROT_READ | PROT_WRITE) != 0) {
    return unsupported("a __managed__ variable at an address that this program cannot have",
                       "start the program again, or use cudaMallocManaged");
  }
  std::memset(reinterpret_cast<void*>(address), 0, size);
  FARGPU_LET(mirror, client.mirrors.create(
                         call, {Mirror::Kind::VARIABLE, address, address, size, block.context, block.module}));
  block.kind = Block::Kind::kManaged;
  client.memory.add(address, size, block);
  FARGPU_CHECK(client.mirrors.stand(call, mirror, size));

  Request request(call, wire::Message::PATCH);  // An empty one, whose reply follows the variable's first value.
  request.observes();
  return request.ask();
}

void dropMirrorsOf(Call& call, Id owner) {
  for (const Ref<Mirror>& mirror : call.client().mirrors.ownedBy(owner)) call.client().mirrors.drop(call, mirror);
}

}  // namespace fargpu::shim
