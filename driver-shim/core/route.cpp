#include "driver-shim/core/route.h"

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "transport/wire/walk.h"

namespace fargpu::shim {
namespace {

enum class Home : std::uint8_t { kDevice, kPageable, kPinned, kMirrored, kManaged };

CuResult<Home> homeOf(Call& call, const Place& place) {
  if (place.side == Side::kArray) return Home::kDevice;
  Client& client = call.client();
  const auto* range = client.memory.find(place.address);
  if (range != nullptr && range->value.clashes && place.side == Side::kEither) {
    return unsupported("a copy with no direction, at an address that both the program and the device use",
                       "give the direction, or start the program again");
  }
  if (range == nullptr || range->value.clashes) return place.side == Side::kDevice ? Home::kDevice : Home::kPageable;
  if (!range->value.pinned()) return range->value.onHost() ? Home::kManaged : Home::kDevice;
  return client.mirrors.find(client.memory.deviceAddressOf(place.address)) ? Home::kMirrored : Home::kPinned;
}

CuResult<wire::Span> spanOf(const Place& place, Shape shape) {
  const auto slice = wire::Rows{0, shape.width, shape.rows, place.pitch}.extent();
  const auto whole = slice ? wire::Rows{0, *slice, shape.slices, place.slicePitch}.extent() : std::nullopt;
  if (!whole || place.address == 0) return CUDA_ERROR_INVALID_VALUE;
  return wire::Span{place.address, *whole};
}

wire::Rows sliceOf(const Place& place, Shape shape, std::uint64_t index) {
  if (place.side != Side::kArray)
    return {place.address + index * place.slicePitch, shape.width, shape.rows, place.pitch};
  const auto [x, y, z] = place.origin;
  constexpr std::uint64_t kPitch = wire::Rows::kArrayPitch;
  return {y * kPitch + x, shape.width, shape.rows, kPitch, idOf(place.array), static_cast<std::uint32_t>(z + index)};
}

CUresult checkArray(Call& call, const Place& place, Shape shape) {
  if (place.side != Side::kArray) return CUDA_SUCCESS;
  FARGPU_TRY(call.idFor(place.array));
  constexpr std::uint64_t kWidest = wire::Rows::kArrayPitch / 4, kMost = 1U << 24;  // Far beyond any array.
  const auto [x, y, z] = place.origin;
  const bool fits = std::max(x, shape.width) < kWidest && std::max({y, z, shape.rows, shape.slices}) < kMost;
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult copyOnHost(Call& call, CUstream handle, const Place& to, const Place& from, Shape shape) {
  for (const Place* place : {&to, &from}) {
    FARGPU_LET(span, spanOf(*place, shape));
    const auto* range = call.client().memory.find(span.address);
    if (range != nullptr && range->value.onHost() && call.client().memory.find(span.address, span.size) == nullptr)
      return CUDA_ERROR_INVALID_VALUE;
  }
  FARGPU_CHECK(awaitStream(call, handle));
  call.unlocked([&] {
    for (std::uint64_t index = 0; index < shape.slices; ++index) {
      const wire::Rows target = sliceOf(to, shape, index), source = sliceOf(from, shape, index);
      for (std::uint64_t row = 0; row < shape.rows; ++row) {
        std::memmove(reinterpret_cast<void*>(target.address + row * target.pitch),
                     reinterpret_cast<void*>(source.address + row * source.pitch), shape.width);
      }
    }
  });
  return CUDA_SUCCESS;
}

// The contexts of the two sides, if they are on different devices. Pools and mappings have none of their own.
std::optional<std::array<CUcontext, 2>> peersOf(Call& call, const Place& to, const Place& from) {
  Client& client = call.client();
  const auto *target = client.memory.find(to.address), *source = client.memory.find(from.address);
  if (target == nullptr || source == nullptr || target->value.device == source->value.device ||
      target->value.onHost() || source->value.onHost())
    return std::nullopt;
  const auto contextOf = [&](const Block& block) -> CUcontext {
    const CuResult<Device*> device = client.device(block.device);
    return handleOf<CUcontext>(block.context != 0                     ? block.context
                               : device && (*device)->primary->open() ? (*device)->primary->id
                                                                      : 0);
  };
  const std::array peers{contextOf(target->value), contextOf(source->value)};
  return peers[0] != nullptr && peers[1] != nullptr ? std::optional(peers) : std::nullopt;
}

// In one call, which a capture turns into one node. A blocking copy between devices is ordered with the work of both.
CUresult copyWithinDevice(Call& call, const Ref<Stream>& stream, CUstream handle, const Place& to, const Place& from,
                          Shape shape, Return when) {
  const bool arrays = to.side == Side::kArray || from.side == Side::kArray;
  const auto peers = when == Return::kWhenDone && stream->id == 0 ? peersOf(call, to, from) : std::nullopt;
  if (peers && shape.rows == 1 && shape.slices == 1)
    return front::cuMemcpyPeer(call, to.address, (*peers)[0], from.address, (*peers)[1], shape.width);
  if (!peers && !arrays && shape.slices == 1)
    return copyOnDevice(call, stream, sliceOf(to, shape, 0), sliceOf(from, shape, 0));
  const auto kind = [](const Place& place) {
    return place.array != nullptr ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED;
  };
  const auto pitch = [&](const Place& place) { return std::max(place.pitch, shape.width); };
  const auto height = [&](const Place& place) { return std::max(place.slicePitch / pitch(place), shape.rows); };
  const CUDA_MEMCPY3D box{from.origin[0],
                          from.origin[1],
                          from.origin[2],
                          0,
                          kind(from),
                          nullptr,
                          from.address,
                          from.array,
                          nullptr,
                          pitch(from),
                          height(from),
                          to.origin[0],
                          to.origin[1],
                          to.origin[2],
                          0,
                          kind(to),
                          nullptr,
                          to.address,
                          to.array,
                          nullptr,
                          pitch(to),
                          height(to),
                          shape.width,
                          shape.rows,
                          shape.slices};
  if (peers) {
    auto between = std::bit_cast<CUDA_MEMCPY3D_PEER>(box);
    between.dstContext = (*peers)[0];
    between.srcContext = (*peers)[1];
    return front::cuMemcpy3DPeer(call, &between);
  }
  call.waits = arrays;  // Only the driver knows an array's bounds.
  return remote::cuMemcpy3DAsync_v2(call, &box, handle);
}

// The last slice goes first, so that one answer says whether all are within an array.
template <typename Send>
CUresult eachSlice(Call& call, CUstream handle, const Place& to, const Place& from, Shape shape, Return when,
                   Send send) {
  for (std::uint64_t left = shape.slices; left > 0; --left) {
    call.waits = left == shape.slices && (to.side == Side::kArray || from.side == Side::kArray);
    const CUresult result =
        send(sliceOf(to, shape, left - 1), sliceOf(from, shape, left - 1), left > 1 ? Return::kBeforeTheRest : when);
    if (result == CUDA_SUCCESS) continue;
    if (left < shape.slices) awaitStream(call, handle);  // No slice may arrive after we return.
    return result;
  }
  return CUDA_SUCCESS;
}

CUresult copyUp(Call& call, const Ref<Stream>& stream, CUstream handle, const Place& to, const Place& from, Shape shape,
                Return when) {
  Client& client = call.client();
  bool deferred = false;
  if (client.waitsForHost() || !client.session.downloads().empty()) {
    FARGPU_LET(span, spanOf(from, shape));
    const bool mayChange = client.waitsForHost() || client.session.downloads().overlap({span.address, span.size});
    deferred = mayChange && when == Return::kWhenQueued && from.readInOrder;
    if (mayChange && when == Return::kWhenDone) FARGPU_CHECK(awaitStream(call, handle));
  }
  return eachSlice(
      call, handle, to, from, shape, when, [&](const wire::Rows& target, const wire::Rows& source, Return part) {
        return deferred ? uploadInOrder(call, stream, target, source) : upload(call, stream, target, source, part);
      });
}

// For work that the worker does on mirrors. If the call blocks, the program may use that memory once it returns.
CUresult throughMirrors(Call& call, const Ref<Stream>& stream, CUstream handle, std::vector<Effect> effects,
                        Return when, const std::function<CUresult()>& send) {
  FARGPU_CHECK(call.client().mirrors.during(call, stream, std::move(effects), send));
  return when == Return::kWhenDone ? awaitStream(call, handle) : CUDA_SUCCESS;
}

struct BoxSide {
  CUmemorytype& kind;
  const void*& host;
  CUdeviceptr& device;
  bool source;

  std::uint64_t address() const { return kind == CU_MEMORYTYPE_HOST ? reinterpret_cast<std::uint64_t>(host) : device; }
  void moveTo(std::uint64_t address) const {
    host = kind == CU_MEMORYTYPE_HOST ? reinterpret_cast<void*>(address) : nullptr;
    device = kind == CU_MEMORYTYPE_HOST ? 0 : address;
  }
};

std::array<BoxSide, 2> sidesOf(CUDA_MEMCPY3D& box) {
  return {BoxSide{box.srcMemoryType, box.srcHost, box.srcDevice, true},
          BoxSide{box.dstMemoryType, const_cast<const void*&>(box.dstHost), box.dstDevice, false}};
}

}  // namespace

CuResult<bool> isOnHost(Call& call, const Place& place) {
  FARGPU_LET(home, homeOf(call, place));
  return home != Home::kDevice;
}

CUresult copy(Call& call, Place to, Place from, Shape shape, CUstream handle, Return when) {
  FARGPU_LET(stream, call.stream(handle));
  if (shape.width == 0 || shape.rows == 0 || shape.slices == 0) return CUDA_SUCCESS;
  FARGPU_CHECK(checkArray(call, to, shape));
  FARGPU_CHECK(checkArray(call, from, shape));
  FARGPU_LET(target, homeOf(call, to));
  FARGPU_LET(source, homeOf(call, from));
  const auto packed = [&](const Place& place) {
    return place.array == nullptr && place.slicePitch == place.pitch * shape.rows;
  };
  if (shape.slices > 1 && packed(to) && packed(from)) {
    if (__builtin_mul_overflow(shape.rows, std::exchange(shape.slices, 1), &shape.rows))
      return CUDA_ERROR_INVALID_VALUE;
  }
  Client& client = call.client();
  if (target >= Home::kPinned) to.address = client.memory.hostAddressOf(to.address);
  if (source >= Home::kPinned) from.address = client.memory.hostAddressOf(from.address);
  from.readInOrder |= source == Home::kPinned;

  const bool capturing = stream->capture() != nullptr;
  const bool asynchronous = when == Return::kWhenQueued && (target == Home::kManaged || source == Home::kManaged);
  if (target != Home::kDevice && source != Home::kDevice && !capturing && !asynchronous)
    return copyOnHost(call, handle, to, from, shape);

  std::vector<Effect> effects;
  for (const auto& [place, home] : {std::pair{&to, &target}, std::pair{&from, &source}}) {
    if (*home == Home::kDevice || (*home < Home::kMirrored && !capturing)) continue;
    FARGPU_LET(span, spanOf(*place, shape));
    FARGPU_LET(effect, client.mirrors.reach(call, span, place == &to));
    place->address = effect.span.address;
    *home = Home::kDevice;
    effects.push_back(std::move(effect));
  }
  const auto send = [&] {
    if (source != Home::kDevice) return copyUp(call, stream, handle, to, from, shape, when);
    if (target == Home::kDevice) return copyWithinDevice(call, stream, handle, to, from, shape, when);
    return eachSlice(call, handle, to, from, shape, when,
                     [&](const wire::Rows& into, const wire::Rows& rows, Return part) {
                       return download(call, stream, into, rows, part);
                     });
  };
  if (!effects.empty()) return throughMirrors(call, stream, handle, std::move(effects), when, send);

  call.loneUpload = source == Home::kPageable && !from.readInOrder && stream->context->idle();
  return send();
}

CUresult fill(Call& call, wire::Rows rows, std::uint32_t value, unsigned elementSize, CUstream handle, Return when) {
  FARGPU_LET(stream, call.stream(handle));
  if (rows.width == 0 || rows.count == 0) return CUDA_SUCCESS;
  Client& client = call.client();
  const auto extent = rows.extent();
  if (!extent || client.memory.findWhole(rows.address, *extent) == nullptr || rows.address % elementSize != 0 ||
      (rows.count > 1 && rows.pitch % elementSize != 0)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto send = [&] {
    Request request(call, wire::Message::FILL);
    auto body = request.body<wire::Fill>();
    wire::write(body.initTo(), rows);
    body.setValue(value);
    body.setElementSize(elementSize);
    request.uses(stream);
    return request.queue();
  };
  FARGPU_LET(home, homeOf(call, {rows.address, Side::kDevice}));
  if (home == Home::kDevice) return send();

  rows.address = client.memory.hostAddressOf(rows.address);
  const bool mayWait = stream->capture() == nullptr && (when == Return::kWhenDone || !client.waitsForHost());
  if (home == Home::kPinned && mayWait) {
    FARGPU_CHECK(awaitStream(call, handle));
    rows.forEachStretch(0, rows.bytes(), [&](void* row, std::size_t, std::size_t length) {
      if (elementSize == 1) std::fill_n(static_cast<std::uint8_t*>(row), length, value);
      if (elementSize == 2) std::fill_n(static_cast<std::uint16_t*>(row), length / 2, value);
      if (elementSize == 4) std::fill_n(static_cast<std::uint32_t*>(row), length / 4, value);
    });
    return CUDA_SUCCESS;
  }
  FARGPU_LET(effect, client.mirrors.reach(call, {rows.address, *extent}, true));
  rows.address = effect.span.address;
  return throughMirrors(call, stream, handle, {effect}, when, send);
}

CuResult<std::vector<Effect>> mirror(Call& call, CUDA_MEMCPY3D& box) {
  std::vector<Effect> effects;
  for (const BoxSide& side : sidesOf(box)) {
    if (side.kind == CU_MEMORYTYPE_ARRAY) continue;
    const Side said = side.kind == CU_MEMORYTYPE_HOST     ? Side::kHost
                      : side.kind == CU_MEMORYTYPE_DEVICE ? Side::kDevice
                                                          : Side::kEither;
    const std::uint64_t base = side.address();
    const std::optional<wire::Rows> span = wire::spanOf(box, side.source);
    if (!span) return CUDA_ERROR_INVALID_VALUE;
    FARGPU_LET(home, homeOf(call, {base, said}));
    if (home == Home::kDevice || span->width == 0) continue;
    FARGPU_LET(effect, call.client().mirrors.reach(call, {base, span->address - base + span->width}, !side.source));
    if (home == Home::kManaged && said == Side::kHost) side.kind = CU_MEMORYTYPE_UNIFIED;
    side.moveTo(effect.span.address);
    effects.push_back(std::move(effect));
  }
  return effects;
}

void unmirror(Call& call, CUDA_MEMCPY3D& box) {
  for (const BoxSide& side : sidesOf(box)) {
    const Ref<Mirror> found = side.kind != CU_MEMORYTYPE_ARRAY ? call.client().mirrors.find(side.address()) : nullptr;
    if (!found || found->kind != Mirror::Kind::PINNED) continue;
    const std::uint64_t address = found->host + (side.address() - found->device);
    if (side.kind == CU_MEMORYTYPE_DEVICE) side.kind = CU_MEMORYTYPE_HOST;
    side.moveTo(address);
  }
}

}  // namespace fargpu::shim
