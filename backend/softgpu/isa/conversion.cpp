// Every conversion passes through a 64-bit integer or a double, which hold each source type exactly.

#include <algorithm>
#include <cmath>

#include "backend/softgpu/isa/float_steps.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

U64 highest(Type type) { return lowBits(type.bits() - (type.isSigned() ? 1 : 0)); }
U64 lowest(Type type) { return type.isSigned() ? ~highest(type) : 0; }

Row widenInteger(Decoder& d, Row value, Type type) {
  if (type.bytes == 8) return value;
  const auto widen = []<typename T>(T a) { return a; };
  if (type.bytes > 1) return d.compute(forIntegers(type, widen), {value});
  return d.compute(type.isSigned() ? lanewiseAs<S8>(widen) : lanewiseAs<U8>(widen), {value});
}

Row clampInteger(Decoder& d, Row wide, Type from, Type to) {
  const Handler clamp = lanewise([](U64 a, bool isSigned, S64 low, U64 high) {
    return isSigned && static_cast<S64>(a) < 0 ? static_cast<U64>(std::max(static_cast<S64>(a), low))
                                               : std::min(a, high);
  });
  return d.compute(clamp, {wide, d.constant(from.isSigned()), d.constant(lowest(to)), d.constant(highest(to))});
}

Row integerToInteger(Decoder& d, Type to, Type from) {
  const Row value = d.source(1, from);
  if (d.take(".sat")) return clampInteger(d, widenInteger(d, value, from), from, to);
  if (to.bytes <= from.bytes) return widenInteger(d, value, to);
  const Row wide = widenInteger(d, value, from);
  return from.isSigned() && !to.isSigned() ? widenInteger(d, wide, to) : wide;
}

template <typename Integer>
Handler floatFrom(Type to) {
  return forFloats(to, []<typename T>(Integer a) {
    if constexpr (std::is_signed_v<Integer>) {
      return static_cast<T>(a);
    } else {
      // Clang's own conversion ends in a subtraction, which makes 0 negative when rounding down.
      const U64 halved = a >> 63;
      return static_cast<T>(static_cast<S64>(a >> halved | (a & halved))) * (halved != 0 ? 2 : 1);
    }
  });
}

Row integerToFloat(Decoder& d, Type to, Type from) {
  const FloatStyle style = takeFloatStyle(d);
  if (to.isHalf()) {
    const Handler convert = lanewise([](U64 a, bool isSigned) {
      const U64 high = a & ~lowBits(32);
      return sumRoundedToOdd(isSigned ? static_cast<double>(static_cast<S64>(high)) : static_cast<double>(high),
                             static_cast<double>(a - high));
    });
    return packFloat(d, d.compute(convert, {widenInteger(d, d.source(1, from), from), d.constant(from.isSigned())}), to,
                     style);
  }
  const Row value = from == kS32 ? d.source(1, from) : widenInteger(d, d.source(1, from), from);
  const Handler convert = from == kS32 || from.bytes < 4       ? floatFrom<S32>(to)
                          : from.bytes == 4 || from.isSigned() ? floatFrom<S64>(to)
                                                               : floatFrom<U64>(to);
  return packFloat(d, computeRounded(d, convert, {value}, style.rounding), to, style);
}

// An operand as a double, rounded to a whole number if the instruction says so.
Row toDouble(Decoder& d, std::size_t operand, Type from, bool flush) {
  Row value = unpackFloat(d, d.source(operand, from), from, 0, flush && from == kF32);
  if (from == kF32) value = d.compute(lanewise([](float a) { return double{a}; }), {value});
  const int rounding = d.takeOneOf({".rni", ".rzi", ".rmi", ".rpi"});
  if (rounding == Decoder::kNone) return value;
  constexpr Handler kByMode[] = {
      lanewise([](double a) { return std::nearbyint(a); }), lanewise([](double a) { return std::trunc(a); }),
      lanewise([](double a) { return std::floor(a); }), lanewise([](double a) { return std::ceil(a); })};
  return d.compute(kByMode[rounding], {value});
}

Row floatToInteger(Decoder& d, Type to, Type from) {
  d.take(".sat");                    // Such a conversion always saturates.
  if (to == kS32 && from != kF64) {  // The common case, in a form that vectorises.
    const Handler convert =
        lanewise([](double a) { return static_cast<S32>(a != a ? 0 : std::clamp(a, -0x1p31, 0x1p31 - 1)); });
    return d.compute(convert, {toDouble(d, 1, from, d.take(".ftz"))});
  }
  const Handler convert = lanewise([](double a, S64 low, U64 high, U64 forNan) {
    if (std::isnan(a)) return forNan;
    if (a >= static_cast<double>(high)) return high;
    return a < 0 ? static_cast<U64>(static_cast<S64>(std::max(a, static_cast<double>(low)))) : static_cast<U64>(a);
  });
  const U64 forNan = from == kF64 || to.bytes == 8 ? extend(U64{1} << (to.bits() - 1), to.bits(), to.isSigned()) : 0;
  return d.compute(convert, {toDouble(d, 1, from, d.take(".ftz")), d.constant(lowest(to)), d.constant(highest(to)),
                             d.constant(forNan)});
}

Row floatToFloat(Decoder& d, Type to, Type from) {
  FloatStyle style = takeFloatStyle(d);
  const bool flushInput = style.flush;
  style.flush = style.flush && to == kF32;
  return forEachPart(d, to, [&](unsigned part) {
    Row value = toDouble(d, to.paired ? 2 - part : 1, from, flushInput);
    if (to == kF32) {
      value = computeRounded(d, lanewise([](double a) { return static_cast<float>(a); }), {value}, style.rounding);
    }
    return packFloat(d, value, to, style);
  });
}

// cvt.pack: two saturated values, with the low bits of a third above them if there is room.
Row packIntegers(Decoder& d, Type to, Type from) {
  if (!d.take(".sat") || to.bytes > 2) d.refuse();
  const auto clamped = [&](std::size_t at) {
    return clampInteger(d, widenInteger(d, d.source(at, from), from), from, to);
  };
  const Row both = d.compute(kJoin, {clamped(2), clamped(1), d.constant(to.bits())});
  return to.bytes == 2 ? both : d.compute(kJoin, {both, d.source(3, d.takeType()), d.constant(16)});
}

// The formats of under 16 bits, which come only in pairs.
struct TinyPair {
  std::string_view name;
  SmallFloat format;
  unsigned bitsEach;
};
constexpr TinyPair kTinyPairs[] = {{".e4m3x2", kE4M3, 8},
                                   {".e5m2x2", kE5M2, 8},
                                   {".e2m3x2", {2, 3, SmallFloat::kNeither}, 8},
                                   {".e3m2x2", {3, 2, SmallFloat::kNeither}, 8},
                                   {".e2m1x2", {2, 1, SmallFloat::kNeither}, 4}};

Row convertTinyPair(Decoder& d, const TinyPair& pair, bool isSource) {
  const Type other = d.takeType();
  const FloatStyle style = takeFloatStyle(d);
  const Row which = d.constant(&pair - kTinyPairs);
  if (other != kF32 && !(other.isHalf() && other.paired)) d.refuse();
  if (isSource) {
    const Handler decode =
        lanewise([](U64 a, U64 shift, U64 index) { return kTinyPairs[index].format.decode(a >> shift); });
    return forEachPart(d, other, [&](U64 part) {
      return packFloat(d, d.compute(decode, {d.source(1, kB32), d.constant(part * pair.bitsEach), which}), other,
                       style);
    });
  }
  const auto encoded = [&](unsigned part) {
    const Row value =
        other.paired ? unpackFloat(d, d.source(1, other), other, part, false) : toDouble(d, 2 - part, other, false);
    return d.compute(
        lanewise([](double a, U64 index) { return kTinyPairs[index].format.encode(a, Rounding::kNearest, true); }),
        {packFloat(d, value, kF64, style), which});
  };
  return d.compute(kJoin, {encoded(0), encoded(1), d.constant(pair.bitsEach)});
}

Row floatToTensorFloat(Decoder& d) {
  FloatStyle style = takeFloatStyle(d);
  if (d.take(".rna")) style.rounding = Rounding::kNearestAway;
  const Handler encode = lanewise([](double a, Rounding rounding, bool finite) {
    return kTensorFloat.encode(a, rounding, finite) << kTensorFloatShift;
  });
  return d.compute(encode, {packFloat(d, toDouble(d, 1, d.takeType(), false), kF64, style),
                            d.constant(toBits(style.rounding)), d.constant(style.stayFinite)});
}

void decodeConvert(Decoder& d) {
  for (const TinyPair& pair : kTinyPairs) {
    const bool isSource = d.endsWith(pair.name);
    if (d.take(pair.name)) return d.assign(convertTinyPair(d, pair, isSource));
  }
  if (d.take(".tf32")) return d.assign(floatToTensorFloat(d));
  const Type to = d.takeType();
  const Type from = d.takeType();
  if (from.paired || (to.paired && from != kF32)) return d.refuse();
  if (from.isFloating()) return d.assign(to.isFloating() ? floatToFloat(d, to, from) : floatToInteger(d, to, from));
  if (to.isFloating()) return d.assign(integerToFloat(d, to, from));
  d.assign(d.take(".pack") ? packIntegers(d, to, from) : integerToInteger(d, to, from));
}

constexpr Opcode kConversionOpcodes[] = {{"cvt", decodeConvert}};

}  // namespace

std::span<const Opcode> conversionOpcodes() { return kConversionOpcodes; }

}  // namespace fargpu::soft
