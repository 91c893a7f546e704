// The matrix instructions. Products are summed in double precision and rounded once, which PTX allows.

#include <cmath>
#include <cstring>
#include <limits>

#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/fragment.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

struct MatrixShape {
  std::string_view name;
  unsigned m, n, k;
};

constexpr MatrixShape kMatrixShapes[] = {{".m8n8k4", 8, 8, 4},     {".m8n8k16", 8, 8, 16},   {".m8n8k32", 8, 8, 32},
                                         {".m16n8k4", 16, 8, 4},   {".m16n8k8", 16, 8, 8},   {".m16n8k16", 16, 8, 16},
                                         {".m16n8k32", 16, 8, 32}, {".m16n8k64", 16, 8, 64}, {".m16n16k16", 16, 16, 16},
                                         {".m16n16k8", 16, 16, 8}, {".m32n8k16", 32, 8, 16}, {".m8n32k16", 8, 32, 16}};
constexpr std::size_t kLargestMatrix = 16 * 64;

MatrixShape takeMatrixShape(Decoder& d) {
  for (const MatrixShape& shape : kMatrixShapes) {
    if (d.take(shape.name)) return shape;
  }
  d.refuse();
  return kMatrixShapes[0];
}

// Emits a step that the lanes of a warp take together.
void emitForWholeWarp(Decoder& d, Closure closure) {
  d.takeAny({".sync", ".aligned"});
  emitWarpBarrier(d, d.constant(kAllLanes));
  d.emitClosure(std::move(closure));
}

Fragment inRegisters(Decoder& d, Fragment fragment, std::size_t index, bool written) {
  const Operand& vector = d.operand(index);
  const std::vector<Row> rows =
      written ? d.allResults(vector) : d.allSources(vector, fragment.element->bits == 64 ? kF64 : kB32);
  if (!fragment.placeIn(rows)) d.refuse();
  return fragment;
}

// sum += a * b, with all three stored by rows.
void accumulateProduct(const MatrixShape& shape, const double* a, const double* b, double* sum) {
  constexpr std::size_t kSide = 8;  // A square of sums stays in the CPU's registers.
  for (std::size_t top = 0; top < shape.m; top += kSide) {
    for (std::size_t left = 0; left < shape.n; left += kSide) {
      double square[kSide][kSide];
      for (std::size_t row = 0; row < kSide; ++row) std::copy_n(&sum[(top + row) * shape.n + left], kSide, square[row]);
      for (std::size_t k = 0; k < shape.k; ++k) {
#pragma GCC unroll 8
        for (std::size_t row = 0; row < kSide; ++row) {
          for (std::size_t at = 0; at < kSide; ++at) {
            square[row][at] = std::fma(a[(top + row) * shape.k + k], b[k * shape.n + left + at], square[row][at]);
          }
        }
      }
      for (std::size_t row = 0; row < kSide; ++row) std::copy_n(square[row], kSide, &sum[(top + row) * shape.n + left]);
    }
  }
}

void decodeMatrixProduct(Decoder& d) {
  const MatrixShape shape = takeMatrixShape(d);
  for (int factor = 0; factor < 2; ++factor) d.takeOneOf({".row", ".col"});  // Only loads depend on these.
  std::vector<const MatrixElement*> types = takeMatrixElements(d);
  if (types.size() == 2) types.insert(types.begin() + 1, 2, &matrixElementNamed(".f16"));
  if (types.size() != 4 || types[0]->encode == nullptr) return d.refuse();
  // Integers wrap or saturate, so they must not come from floats.
  const bool integers = types[0]->name == ".s32";
  if (integers && std::ranges::any_of(types, [](auto* type) { return type->name[1] != 's' && type->name[1] != 'u'; }))
    d.refuse();
  const bool saturates = integers && d.take(".satfinite");
  d.take(".rn");
  const Fragment result = inRegisters(d, Fragment::sum(*types[0], shape.m, shape.n), 0, true);
  const Fragment left = inRegisters(d, Fragment::factor(*types[1], shape.m, shape.k), 1, false);
  const Fragment right = inRegisters(d, Fragment::factor(*types[2], shape.n, shape.k), 2, false);
  const Fragment addend = inRegisters(d, Fragment::sum(*types[3], shape.m, shape.n), 3, false);
  emitForWholeWarp(d, [=](Warp& warp, LaneMask /*lanes*/) {
    std::array<double, kLargestMatrix> a, b, sum;
    left.read(warp, a.data(), shape.k, 1);
    right.read(warp, b.data(), 1, shape.n);
    addend.read(warp, sum.data(), shape.n, 1);
    vectorized<accumulateProduct>(shape, a.data(), b.data(), sum.data());
    for (unsigned at = 0; saturates && at < shape.m * shape.n; ++at) {
      sum[at] = std::clamp<double>(sum[at], std::numeric_limits<S32>::min(), std::numeric_limits<S32>::max());
    }
    result.write(warp, sum.data());
  });
}

struct FragmentAccess {
  Fragment fragment;
  Address start;
  Row stride;
  bool linesAreContiguous;
  bool stores;

  template <typename T>
  void move(Warp& warp, LaneMask lanes) const {
    if (lanes != kAllLanes)
      return warp.fault(firstLane(lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION, "wmma needs a whole warp");
    const U64 base = addressOf(warp, start, firstLane(lanes));
    const U64 across = fromBits<U32>(warp.row(stride)[firstLane(lanes)]);
    const U64 lineStep = linesAreContiguous ? across : 1;
    const U64 positionStep = linesAreContiguous ? 1 : across;
    const U64 bits = fragment.element->bits;
    Region region = warp.regionAt(base);
    for (const Fragment::Place& place : fragment.places) {
      // Where lines are contiguous, so is all that a register holds.
      if (sizeof(T) * 8 > bits && place.shift != 0) continue;
      Warp::Lanes& values = warp.row(place.row);
      const U64 first = place.indexIn(lineStep, positionStep);
      fragment.forEachOffset(lineStep, positionStep, [&, shift = place.shift](unsigned lane, U64 offset) {
        auto* data = reinterpret_cast<T*>(warp.locate(region, lane, base + (first + offset) * bits / 8, sizeof(T)));
        if (data == nullptr) return;
        if (stores) {
          *data = static_cast<T>(values[lane] >> shift);
        } else {
          values[lane] = (values[lane] & lowBits(shift)) | U64{*data} << shift;
        }
      });
    }
  }

  void operator()(Warp& warp, LaneMask lanes) const {
    const unsigned bits = fragment.element->bits;
    if (bits == 64) return move<U64>(warp, lanes);
    if (bits == 32 || linesAreContiguous) return move<U32>(warp, lanes);
    return bits == 16 ? move<U16>(warp, lanes) : move<U8>(warp, lanes);
  }
};

void decodeFragmentAccess(Decoder& d, bool stores) {
  const MatrixShape shape = takeMatrixShape(d);
  const int which = d.takeOneOf({".a", ".b", ".c", ".d"});
  const int layout = d.takeOneOf({".row", ".col"});
  const std::vector<const MatrixElement*> types = takeMatrixElements(d);
  if (which == Decoder::kNone || layout == Decoder::kNone || types.size() != 1) return d.refuse();
  const bool isRight = which == 1;
  const Fragment fragment = inRegisters(d,
                                        which > 1 ? Fragment::sum(*types[0], shape.m, shape.n)
                                                  : Fragment::factor(*types[0], isRight ? shape.n : shape.m, shape.k),
                                        stores ? 1 : 0, !stores);
  const bool contiguous = (layout == 1) == isRight;
  if (types[0]->bits < 8 && !contiguous) d.refuse();
  const Row stride =
      d.operandCount() > 2 ? d.source(2, kB32) : d.constant(contiguous ? fragment.length : fragment.lines);
  emitForWholeWarp(d, FragmentAccess{fragment, d.address(stores ? 0 : 1, d.takeSpace()), stride, contiguous, stores});
}

void decodeWmma(Decoder& d) {
  const int action = d.takeOneOf({".load", ".store", ".mma"});
  if (action == Decoder::kNone) return d.refuse();
  return action == 2 ? decodeMatrixProduct(d) : decodeFragmentAccess(d, action == 1);
}

// Eight rows of eight 16-bit values. In a register, each lane holds two neighbours.
using Tile = std::array<std::array<U16, 8>, 8>;

Tile tileIn(const Warp::Lanes& values) {
  std::array<U32, kLanes> pairs;
  for (unsigned lane = 0; lane < kLanes; ++lane) pairs[lane] = static_cast<U32>(values[lane]);
  return std::bit_cast<Tile>(pairs);
}

void putTile(const Tile& tile, Warp::Lanes& values) {
  std::ranges::copy(std::bit_cast<std::array<U32, kLanes>>(tile), values.begin());
}

Tile transposedIf(bool transposes, const Tile& tile) {
  if (!transposes) return tile;
  Tile transposed;
  for (std::size_t row = 0; row < tile.size(); ++row) {
    for (std::size_t column = 0; column < tile.size(); ++column) transposed[column][row] = tile[row][column];
  }
  return transposed;
}

// ldmatrix and stmatrix: each of eight lanes gives the address of one row of a tile.
template <bool kStores>
void decodeTileAccess(Decoder& d) {
  const int doublings = d.takeOneOf({".x1", ".x2", ".x4"});
  if (doublings == Decoder::kNone || !d.take(".m8n8") || !d.take(".b16")) return d.refuse();
  const unsigned count = 1U << doublings;
  const bool transposes = d.take(".trans");
  const Address address = d.address(kStores ? 0 : 1, d.takeSpace());
  const std::vector<Row> rows = kStores ? d.sources(d.operand(1), kB32, count) : d.results(d.operand(0), count);
  emitForWholeWarp(d, [=](Warp& warp, LaneMask /*lanes*/) {
    std::array<Tile, 4> tiles{};
    for (unsigned at = 0; kStores && at < count; ++at) tiles[at] = transposedIf(transposes, tileIn(warp.row(rows[at])));
    Region region;
    for (unsigned lane = 0; lane < count * 8; ++lane) {
      auto& line = tiles[lane / 8][lane % 8];
      const U64 place = addressOf(warp, address, lane);
      if (place - kSharedWindow >= kWindowBytes)
        return warp.fault(lane, CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix that is not in shared memory");
      void* bytes = warp.locate(region, lane, place, sizeof line);
      if (bytes == nullptr) return;
      std::memcpy(kStores ? bytes : &line, kStores ? &line : bytes, sizeof line);
    }
    for (unsigned at = 0; !kStores && at < count; ++at)
      putTile(transposedIf(transposes, tiles[at]), warp.row(rows[at]));
  });
}

void decodeTileTransposition(Decoder& d) {
  if (!d.take(".m8n8") || !d.take(".trans") || !d.take(".b16")) return d.refuse();
  const Row to = d.result(d.operand(0));
  const Row from = d.source(1, kB32);
  emitForWholeWarp(
      d, [=](Warp& warp, LaneMask /*lanes*/) { putTile(transposedIf(true, tileIn(warp.row(from))), warp.row(to)); });
}

constexpr Opcode kMatrixOpcodes[] = {
    {"mma", decodeMatrixProduct},           {"wmma", decodeWmma},
    {"ldmatrix", decodeTileAccess<false>},  {"stmatrix", decodeTileAccess<true>},
    {"movmatrix", decodeTileTransposition},
};

}  // namespace

std::span<const Opcode> matrixOpcodes() { return kMatrixOpcodes; }

}  // namespace fargpu::soft
