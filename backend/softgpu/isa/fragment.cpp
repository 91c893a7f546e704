#include "backend/softgpu/isa/fragment.h"

#include "backend/softgpu/isa/small_float.h"

namespace fargpu::soft {
namespace {

template <double (*kDecode)(U64)>
void decodeEach(const Warp::Lanes& bits, unsigned shift, double* values) {
  setLanes(values, kAllLanes, [&](unsigned lane) { return kDecode(bits[lane] >> shift); });
}

// Elements go into a register from the lowest up.
template <U64 (*kEncode)(double)>
void encodeEach(const double* values, unsigned shift, Warp::Lanes& bits) {
  const U64 below = lowBits(shift);
  setLanes(bits, kAllLanes, [&](unsigned lane) { return (bits[lane] & below) | kEncode(values[lane]) << shift; });
}

template <double (*kDecode)(U64)>
constexpr auto decodeLanes = vectorized<decodeEach<kDecode>>;
template <U64 (*kEncode)(double)>
constexpr auto encodeLanes = vectorized<encodeEach<kEncode>>;

template <const SmallFloat& kFormat>
double smallElement(U64 bits) {
  return kFormat.decode(bits);
}
template <unsigned kBits, bool kSigned>
double integerElement(U64 bits) {
  return static_cast<S32>(extend(bits, kBits, kSigned));
}
double tensorFloatElement(U64 bits) { return fromBits<float>(bits & ~lowBits(kTensorFloatShift)); }
double singleElement(U64 bits) { return fromBits<float>(bits); }

U64 halfBits(double value) { return kHalf.encode(value); }
U64 singleBits(double value) { return toBits(static_cast<float>(value)); }
U64 integerBits(double value) { return toBits(static_cast<S64>(value)); }

constexpr MatrixElement kMatrixElements[] = {
    {".f16", 16, decodeLanes<smallElement<kHalf>>, encodeLanes<halfBits>},
    {".bf16", 16, decodeLanes<smallElement<kBrainHalf>>},
    {".e4m3", 8, decodeLanes<smallElement<kE4M3>>},
    {".e5m2", 8, decodeLanes<smallElement<kE5M2>>},
    {".tf32", 32, decodeLanes<tensorFloatElement>},
    {".f32", 32, decodeLanes<singleElement>, encodeLanes<singleBits>},
    {".f64", 64, decodeLanes<fromBits<double>>, encodeLanes<toBits<double>>},
    {".s4", 4, decodeLanes<integerElement<4, true>>},
    {".u4", 4, decodeLanes<integerElement<4, false>>},
    {".s8", 8, decodeLanes<integerElement<8, true>>},
    {".u8", 8, decodeLanes<integerElement<8, false>>},
    {".s32", 32, decodeLanes<integerElement<32, true>>, encodeLanes<integerBits>},
};

const MatrixElement* findMatrixElement(std::string_view name) {
  const auto* found = std::ranges::find(kMatrixElements, name, &MatrixElement::name);
  return found == std::end(kMatrixElements) ? nullptr : found;
}

}  // namespace

const MatrixElement& matrixElementNamed(std::string_view name) { return *findMatrixElement(name); }

std::vector<const MatrixElement*> takeMatrixElements(Decoder& d) {
  std::vector<const MatrixElement*> elements;
  while (const MatrixElement* element = d.takeFirst(findMatrixElement)) elements.push_back(element);
  return elements;
}

void Fragment::read(Warp& warp, double* values, unsigned lineStep, unsigned positionStep) const {
  for (const Place& place : std::span(places).first(perLane())) {
    std::array<double, kLanes> decoded;
    element->decode(warp.row(place.row), place.shift, decoded.data());
    double* first = values + place.indexIn(lineStep, positionStep);
    forEachOffset(lineStep, positionStep, [&](unsigned lane, U64 offset) { first[offset] = decoded[lane]; });
  }
}

void Fragment::write(Warp& warp, const double* values) const {
  for (const Place& place : places) {
    std::array<double, kLanes> gathered;
    const double* first = values + place.indexIn(length, 1);
    forEachOffset(length, 1, [&](unsigned lane, U64 offset) { gathered[lane] = first[offset]; });
    element->encode(gathered.data(), place.shift, warp.row(place.row));
  }
}

bool Fragment::placeIn(const std::vector<Row>& rows) {
  const unsigned perRegister = element->perRegister();
  if (length % (4 * run) != 0 || rows.size() * perRegister < perLane()) return false;
  for (unsigned index = 0; index < rows.size() * perRegister; ++index) {
    const unsigned tile = index % perLane() / run;
    places.push_back({.row = rows[index / perRegister],
                      .shift = index % perRegister * element->bits,
                      .line = tile % (lines / 8) * 8,
                      .position = tile / (lines / 8) * 4 * run + index % run});
  }
  return true;
}

}  // namespace fargpu::soft
