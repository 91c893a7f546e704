#include "backend/softgpu/isa/fragment.h"

#include "backend/softgpu/isa/small_float.h"

namespace fargpu::soft {
namespace {

template <double (*kDecode)(U64)>
void decodeLanes(const Warp::Lanes& bits, unsigned shift, double* values) {
  for (unsigned lane = 0; lane < kLanes; ++lane) values[lane] = kDecode(bits[lane] >> shift);
}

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

constexpr MatrixElement kMatrixElements[] = {
    {".f16", 16, decodeLanes<smallElement<kHalf>>, [](double a) -> U64 { return kHalf.encode(a); }},
    {".bf16", 16, decodeLanes<smallElement<kBrainHalf>>},
    {".e4m3", 8, decodeLanes<smallElement<kE4M3>>},
    {".e5m2", 8, decodeLanes<smallElement<kE5M2>>},
    {".tf32", 32, decodeLanes<tensorFloatElement>},
    {".f32", 32, decodeLanes<singleElement>, [](double a) { return toBits(static_cast<float>(a)); }},
    {".f64", 64, decodeLanes<fromBits<double>>, toBits<double>},
    {".s4", 4, decodeLanes<integerElement<4, true>>},
    {".u4", 4, decodeLanes<integerElement<4, false>>},
    {".s8", 8, decodeLanes<integerElement<8, true>>},
    {".u8", 8, decodeLanes<integerElement<8, false>>},
    {".s32", 32, decodeLanes<integerElement<32, true>>, [](double a) { return toBits(static_cast<S64>(a)); }},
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
  unsigned left = perLane();
  forEachElement([&](Row row, unsigned shift, unsigned line, unsigned position) {
    if (left == 0) return;
    --left;
    std::array<double, kLanes> decoded;
    element->decode(warp.row(row), shift, decoded.data());
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      values[(line + lineOf(lane)) * lineStep + (position + positionOf(lane)) * positionStep] = decoded[lane];
    }
  });
}

void Fragment::write(Warp& warp, const double* values) const {
  forEachElement([&](Row row, unsigned shift, unsigned line, unsigned position) {
    Warp::Lanes& output = warp.row(row);
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const U64 bits = element->encode(values[(line + lineOf(lane)) * length + position + positionOf(lane)]);
      output[lane] = (output[lane] & lowBits(shift)) | bits << shift;
    }
  });
}

}  // namespace fargpu::soft
