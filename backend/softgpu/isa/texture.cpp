// Texture and surface instructions.

#include <fmt/core.h>

#include <cstring>

#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"
#include "backend/softgpu/isa/texture_sampler.h"

namespace fargpu::soft {
namespace {

using AxisRows = std::array<Row, 3>;

AxisRows firstAxes(Decoder& d, std::span<const Row> rows, unsigned count) {
  AxisRows axes{};
  if (rows.size() < count) d.refuse();
  std::copy_n(rows.begin(), std::min<std::size_t>(count, rows.size()), axes.begin());
  return axes;
}

Point pointIn(Warp& warp, const AxisRows& rows, unsigned lane) {
  const auto read = [&](int axis) { return fromBits<float>(warp.row(rows[axis])[lane]); };
  return {read(0), read(1), read(2)};
}

TexelIndex indexIn(Warp& warp, const AxisRows& rows, unsigned lane) {
  const auto read = [&](int axis) { return fromBits<S32>(warp.row(rows[axis])[lane]); };
  return {read(0), read(1), read(2)};
}

// The operand `[object, {layer, x, y, z}]`.
struct TexelOperand {
  Row object = kZeroRow;
  Row layer = kZeroRow;
  AxisRows position{};
  unsigned dimensions = 0;
  bool cube = false;

  unsigned axes() const { return cube ? 3 : dimensions; }
};

TexelOperand takeTexelOperand(Decoder& d, std::size_t index, Type type) {
  constexpr struct {
    std::string_view name;
    unsigned dimensions;
  } kGeometries[] = {{".1d", 1}, {".2d", 2}, {".3d", 3}, {".a1d", 1}, {".a2d", 2}, {".cube", 2}, {".acube", 2}};
  const auto [object, coordinates] = d.objectAndCoordinates(index, type);
  for (const auto& [name, dimensions] : kGeometries) {
    if (coordinates.empty() || !d.take(name)) continue;
    const bool layered = name[1] == 'a';
    TexelOperand operand{.object = d.source(object, kB64),
                         .layer = layered ? coordinates[0] : kZeroRow,
                         .dimensions = dimensions,
                         .cube = name.ends_with("cube")};
    operand.position = firstAxes(d, std::span(coordinates).subspan(layered ? 1 : 0), operand.axes());
    return operand;
  }
  d.refuse();
  return {};
}

// Calls visit(lane, object) with the object that each lane names, and stops at the first fault.
template <typename Object, typename Visit>
void forEachObject(Warp& warp, LaneMask lanes, Row handles, const Object* (Grid::*find)(U64), Visit visit) {
  const Object* object = nullptr;
  U64 handle = 0;
  forEachLane(lanes, [&](unsigned lane) {
    if (warp.grid().faulted()) return;
    if (object == nullptr || handle != warp.row(handles)[lane]) {
      handle = warp.row(handles)[lane];
      object = (warp.grid().*find)(handle);
    }
    if (object != nullptr) return visit(lane, *object);
    warp.fault(
        lane, CUDA_ERROR_ILLEGAL_ADDRESS,
        fmt::format("{:#x} is not a {} object", handle, std::is_same_v<Object, Texture> ? "texture" : "surface"));
  });
}

struct TextureRead {
  TexelOperand operand;
  std::vector<Row> results;
  bool byIndex = false;
  int gathered = Decoder::kNone;  // The channel of a tld4.
  Row detail = kZeroRow;
  std::optional<std::pair<AxisRows, AxisRows>> gradients;
  AxisRows offset{};

  Texel read(Warp& warp, unsigned lane, const Texture& texture) const {
    Sampler sampler(texture, operand.dimensions, fromBits<U32>(warp.row(operand.layer)[lane]),
                    indexIn(warp, offset, lane));
    auto level = fromBits<float>(warp.row(detail)[lane]);
    if (byIndex) {
      return sampler.at(indexIn(warp, operand.position, lane),
                        static_cast<float>(fromBits<S32>(warp.row(detail)[lane])));
    }
    Point point = pointIn(warp, operand.position, lane);
    if (operand.cube) point = sampler.faceToward(point);
    if (gathered != Decoder::kNone) return sampler.gather(point, gathered);
    if (gradients)
      level = sampler.detailFor(pointIn(warp, gradients->first, lane), pointIn(warp, gradients->second, lane));
    return sampler.sample(point, level);
  }

  void operator()(Warp& warp, LaneMask lanes) const {
    forEachObject(warp, lanes, operand.object, &Grid::texture, [&](unsigned lane, const Texture& texture) {
      const Texel texel = read(warp, lane, texture);
      for (std::size_t at = 0; at < texel.size(); ++at) warp.row(results[at])[lane] = texel[at];
    });
  }
};

template <bool kGathers>
void decodeTextureRead(Decoder& d) {
  if (!d.take(".v4") || d.takeType().bytes != 4) return d.refuse();
  const Type type = d.takeType();
  const Operand& destination = d.operand(0);
  const bool tellsResidency = destination.kind == Operand::kPair;
  TextureRead read{.operand = takeTexelOperand(d, 1, type),
                   .results = d.results(tellsResidency ? destination.items[0] : destination, 4),
                   .byIndex = !type.isFloating(),
                   .gathered = kGathers ? d.takeOneOf({".r", ".g", ".b", ".a"}) : Decoder::kNone};
  std::size_t next = 2;
  const auto nextAxes = [&](Type of) { return firstAxes(d, d.allSources(d.operand(next++), of), read.operand.axes()); };
  d.take(".base");
  if (d.take(".level")) read.detail = d.source(next++, type);
  if (d.take(".grad")) read.gradients = {nextAxes(kF32), nextAxes(kF32)};
  if (next < d.operandCount() && d.operand(next).kind == Operand::kVector) read.offset = nextAxes(kS32);
  d.emitClosure(std::move(read));
  if (tellsResidency) d.copy(d.result(destination.items[1]), d.constant(1));
}

struct SurfaceAccess {
  enum Bounds : std::uint8_t { kTrap, kClamp, kZero };
  TexelOperand operand;
  std::vector<Row> values;
  unsigned bytesEach;
  Bounds bounds;
  bool stores;

  // Null outside the surface. The first coordinate counts bytes.
  std::byte* locate(Warp& warp, unsigned lane, const Surface& surface) const {
    const TexelGrid& level = surface.levels.front();
    const auto bytes = static_cast<S64>(values.size() * bytesEach);
    TexelIndex index = indexIn(warp, operand.position, lane);
    if (operand.dimensions < 3) index[2] = fromBits<U32>(warp.row(operand.layer)[lane]);
    if (index[0] % bytes != 0) {
      warp.fault(lane, CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access to a surface");
      return nullptr;
    }
    index[0] /= bytes;
    const TexelIndex sizes{S64{level.width} * surface.channels * bytesPerChannel(surface.format) / bytes, level.height,
                           level.depth};
    for (unsigned axis = 0; axis < index.size(); ++axis) {
      if (bounds == kClamp) index[axis] = std::min(std::max<S64>(index[axis], 0), sizes[axis] - 1);
      if (index[axis] >= 0 && index[axis] < sizes[axis]) continue;
      if (bounds == kTrap) warp.fault(lane, CUDA_ERROR_ILLEGAL_ADDRESS, "an out-of-bounds access to a surface");
      return nullptr;
    }
    return level.data.get() + index[2] * level.slicePitch + index[1] * level.rowPitch + index[0] * bytes;
  }

  void operator()(Warp& warp, LaneMask lanes) const {
    forEachObject(warp, lanes, operand.object, &Grid::surface, [&](unsigned lane, const Surface& surface) {
      std::byte* bytes = locate(warp, lane, surface);
      for (std::size_t at = 0; at < values.size(); ++at) {
        U64& value = warp.row(values[at])[lane];
        if (!stores) value = 0;
        if (bytes == nullptr) continue;
        void* place = bytes + at * bytesEach;
        std::memcpy(stores ? place : &value, stores ? &value : place, bytesEach);
      }
    });
  }
};

template <bool kStores>
void decodeSurfaceAccess(Decoder& d) {
  const int bounds = d.takeOneOf({".trap", ".clamp", ".zero"});
  if (!d.take(".b") || bounds == Decoder::kNone) return d.refuse();
  d.takeAny({".ca", ".cg", ".cs", ".cv", ".wb", ".wt"});
  const Type type = d.takeType();
  const unsigned length = d.takeVectorLength();
  d.emitClosure(SurfaceAccess{takeTexelOperand(d, kStores ? 0 : 1, kS32),
                              kStores ? d.sources(d.operand(1), type, length) : d.results(d.operand(0), length),
                              type.bytes, static_cast<SurfaceAccess::Bounds>(bounds), kStores});
}

U64 answerQuery(const Surface& texels, int question, U64 level) {
  const TexelGrid& grid = texels.levels[std::min<U64>(level, texels.levels.size() - 1)];
  const U64 layers = texels.layered ? grid.depth / (texels.cubemap ? 6 : 1) : 0;
  const U64 answers[] = {grid.width, grid.height, texels.layered || texels.cubemap ? 1 : grid.depth, layers,
                         texels.levels.size()};
  return answers[question];
}

template <bool kOfTexture>
void decodeQuery(Decoder& d) {
  const int question = d.takeOneOf({".width", ".height", ".depth", ".array_size", ".num_mipmap_levels"});
  if (question == Decoder::kNone || d.takeType().bytes != 4) return d.refuse();
  const Row result = d.result(d.operand(0));
  const Row object = d.address(1, Space::kGeneric).row;
  const Row level = kOfTexture && d.take(".level") ? d.source(2, kB32) : kZeroRow;
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    const auto answer = [&](unsigned lane, const Surface& texels) {
      warp.row(result)[lane] = answerQuery(texels, question, fromBits<U32>(warp.row(level)[lane]));
    };
    if (!kOfTexture) return forEachObject(warp, lanes, object, &Grid::surface, answer);
    forEachObject(warp, lanes, object, &Grid::texture,
                  [&](unsigned lane, const Texture& texture) { answer(lane, texture.texels); });
  });
}

constexpr Opcode kTextureOpcodes[] = {
    {"tex", decodeTextureRead<false>},    {"tld4", decodeTextureRead<true>},   {"txq", decodeQuery<true>},
    {"suld", decodeSurfaceAccess<false>}, {"sust", decodeSurfaceAccess<true>}, {"suq", decodeQuery<false>},
};

}  // namespace

std::span<const Opcode> textureOpcodes() { return kTextureOpcodes; }

}  // namespace fargpu::soft
