#include "backend/softgpu/isa/float_steps.h"

#include <algorithm>
#include <cfenv>
#include <utility>

namespace fargpu::soft {
namespace {

void runRounded(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[instruction.mode]);
  instruction.inner(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

Row flushSubnormal(Decoder& d, Row bits, Type element) {
  const unsigned fractionBits = element == kF64 ? 52 : element == kF32 ? 23 : element.kind == Type::kFloat ? 10 : 7;
  const U64 sign = U64{1} << (element.bits() - 1);
  const Handler flush = lanewise([](U64 a, U64 exponent, U64 keep) { return (a & exponent) == 0 ? a & keep : a; });
  return d.compute(flush, {bits, d.constant((sign - 1) & ~lowBits(fractionBits)), d.constant(sign)});
}

template <const SmallFloat& kFormat>
Row unpackHalf(Decoder& d, Row bits) {
  return d.compute(lanewise([](U64 a) { return kFormat.decode(a); }), {bits});
}

template <const SmallFloat& kFormat>
Row packHalf(Decoder& d, Row value, const FloatStyle& style) {
  if (style.rounding == Rounding::kNearest && !style.stayFinite) {
    return d.compute(lanewise([](double a) { return kFormat.encode(a); }), {value});
  }
  return d.compute(
      lanewise([](double a, Rounding rounding, bool finite) { return kFormat.encode(a, rounding, finite); }),
      {value, d.constant(toBits(style.rounding)), d.constant(style.stayFinite)});
}

}  // namespace

FloatStyle takeFloatStyle(Decoder& d) {
  return {.rounding = static_cast<Rounding>(std::max(d.takeOneOf({".rn", ".rz", ".rm", ".rp"}), 0)),
          .flush = d.take(".ftz"),
          .saturate = d.take(".sat"),
          .rectify = d.take(".relu"),
          .stayFinite = d.take(".satfinite")};
}

Row partOf(Decoder& d, Row bits, Type type, unsigned part) {
  return part == 0 ? bits : d.compute(kShiftDown, {bits, d.constant(type.element().bits())});
}

Row unpackFloat(Decoder& d, Row bits, Type type, unsigned part, bool flush) {
  bits = partOf(d, bits, type, part);
  if (flush) bits = flushSubnormal(d, bits, type.element());
  if (!type.isHalf()) return bits;
  return type.kind == Type::kBrainFloat ? unpackHalf<kBrainHalf>(d, bits) : unpackHalf<kHalf>(d, bits);
}

Row packFloat(Decoder& d, Row value, Type type, const FloatStyle& style) {
  if (style.saturate) {
    value = d.compute(forFloats(type, []<typename T>(T a) { return a > 0 ? std::min(a, T{1}) : T{0}; }), {value});
  }
  if (style.rectify) value = d.compute(forFloats(type, []<typename T>(T a) { return a <= 0 ? T{0} : a; }), {value});
  if (type.isHalf()) {
    value = type.kind == Type::kBrainFloat ? packHalf<kBrainHalf>(d, value, style) : packHalf<kHalf>(d, value, style);
  }
  return style.flush ? flushSubnormal(d, value, type.element()) : value;
}

Row computeRounded(Decoder& d, Handler handler, const std::vector<Row>& inputs, Rounding rounding) {
  const Row output = d.compute(handler, inputs);
  if (rounding != Rounding::kNearest) {
    d.latest().inner = std::exchange(d.latest().run, runRounded);
    d.latest().mode = static_cast<U8>(rounding);
  }
  return output;
}

}  // namespace fargpu::soft
