#include <algorithm>
#include <limits>

#include "backend/softgpu/isa/float_steps.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

__extension__ using S128 = __int128;
__extension__ using U128 = unsigned __int128;

S64 clampToS32(S64 value) {
  return std::clamp<S64>(value, std::numeric_limits<S32>::min(), std::numeric_limits<S32>::max());
}

constexpr Handler kSaturatingAdd = lanewise([](S32 a, S32 b) { return clampToS32(S64{a} + b); });

// Subtraction adds the complement, so a set carry means "no borrow", as it does on a GPU.
void addWithCarry(Decoder& d, Type type, Row a, Row b, Row carry) {
  const Row sum = d.compute(lanewise([](U64 x, U64 y, bool c) { return x + y + (c ? 1 : 0); }), {a, b, carry});
  if (d.take(".cc")) {
    d.emit(forWords(type, []<typename T>(T x, T total, bool c) { return c ? total <= x : total < x; }),
           {kCarryRow, a, sum, carry});
  }
  d.assign(sum);
}

std::vector<Row> partsOfOperands(Decoder& d, Type type, unsigned part) {
  return {partOf(d, d.source(1, type), type, part), partOf(d, d.source(2, type), type, part)};
}

template <bool kTakesCarry>
void decodeAdd(Decoder& d) {
  const Type type = d.takeType();
  if (kTakesCarry || d.has(".cc")) {
    return addWithCarry(d, type, d.source(1, type), d.source(2, type), kTakesCarry ? kCarryRow : kZeroRow);
  }
  const Handler add = type == kS32 && d.take(".sat") ? kSaturatingAdd : kAdd;
  d.assign(forEachPart(d, type, [&](unsigned part) { return d.compute(add, partsOfOperands(d, type, part)); }));
}

template <bool kTakesCarry>
void decodeSubtract(Decoder& d) {
  const Type type = d.takeType();
  if (kTakesCarry || d.has(".cc")) {
    const Row complement = d.compute(kXor, {d.source(2, type), d.constant(~U64{0})});
    return addWithCarry(d, type, d.source(1, type), complement, kTakesCarry ? kCarryRow : d.constant(1));
  }
  d.apply(type == kS32 && d.take(".sat") ? lanewise([](S32 a, S32 b) { return clampToS32(S64{a} - b); })
                                         : lanewise([](U64 a, U64 b) { return a - b; }),
          {type, type});
}

Handler takeProduct(Decoder& d, Type type) {
  if (d.take(".lo")) {
    return type.bytes == 8 ? lanewise([](U64 a, U64 b) { return a * b; })
                           : lanewise([](U32 a, U32 b) { return a * b; });
  }
  if (type.bytes < 8 && d.take(".wide")) {
    return forIntegers(type, []<typename T>(T a, T b) { return static_cast<U64>(a) * static_cast<U64>(b); });
  }
  if (!d.take(".hi")) return nullptr;
  return forIntegers(type, []<typename T>(T a, T b) {
    using Wide = std::conditional_t<std::is_signed_v<T>, S128, U128>;
    return static_cast<U64>(Wide{a} * Wide{b} >> (sizeof(T) * 8));
  });
}

Row multiply(Decoder& d, Type type) { return d.compute(takeProduct(d, type), {d.source(1, type), d.source(2, type)}); }

Row multiply24(Decoder& d, Type type) {
  const Handler product = lanewise([](U64 a, U64 b, bool isSigned, U64 shift) {
    return extend(a, 24, isSigned) * extend(b, 24, isSigned) >> shift;
  });
  const U64 shift = d.takeOneOf({".lo", ".hi"}) == 1 ? 16 : 0;
  return d.compute(product, {d.source(1, type), d.source(2, type), d.constant(type.isSigned()), d.constant(shift)});
}

template <Row (*kMultiply)(Decoder&, Type)>
void decodeMultiply(Decoder& d) {
  d.assign(kMultiply(d, d.takeType()));
}

template <Row (*kMultiply)(Decoder&, Type), bool kTakesCarry>
void decodeMultiplyAdd(Decoder& d) {
  const Type type = d.takeType();
  const Row product = kMultiply(d, type);
  const Row addend = d.source(3, type);
  if (kTakesCarry || d.has(".cc")) return addWithCarry(d, type, product, addend, kTakesCarry ? kCarryRow : kZeroRow);
  d.assign(d.compute(type == kS32 && d.take(".sat") ? kSaturatingAdd : kAdd, {product, addend}));
}

// PTX leaves division by zero unspecified, but it must not trap the CPU; nor must the lowest integer over -1.
void decodeDivide(Decoder& d) {
  const Type type = d.takeType();
  const auto divide = []<typename T>(T a, T b) {
    if (b == 0) return ~U64{0};
    return std::is_signed_v<T> && b == T(-1) ? -static_cast<U64>(a) : static_cast<U64>(a / b);
  };
  d.apply(forIntegers(type, divide), {type, type});
}

void decodeRemainder(Decoder& d) {
  const Type type = d.takeType();
  const auto remainder = []<typename T>(T a, T b) {
    if (b == 0) return ~U64{0};
    return std::is_signed_v<T> && b == T(-1) ? 0 : static_cast<U64>(a % b);
  };
  d.apply(forIntegers(type, remainder), {type, type});
}

void decodeNegate(Decoder& d) {
  d.apply(lanewise([](U64 a) { return -a; }), {d.takeType()});
}

Handler distancePlus(Type type) {
  return forIntegers(type, []<typename T>(T a, T b, U64 c) {
    return c + static_cast<U64>(std::max(a, b)) - static_cast<U64>(std::min(a, b));
  });
}

void decodeAbsolute(Decoder& d) {
  const Type type = d.takeType();
  d.assign(d.compute(distancePlus(type), {d.source(1, type), kZeroRow, kZeroRow}));
}

void decodeSumOfDifference(Decoder& d) {
  const Type type = d.takeType();
  d.apply(distancePlus(type), {type, type, type});
}

template <bool kGreatest>
void decodeExtreme(Decoder& d) {
  const Type type = d.takeType();
  const Handler greater = forIntegers(type.element(), []<typename T>(T a, T b) { return std::max(a, b); });
  const Handler lesser = forIntegers(type.element(), []<typename T>(T a, T b) { return std::min(a, b); });
  const bool rectifies = d.take(".relu");
  d.assign(forEachPart(d, type, [&](unsigned part) {
    const Row extreme = d.compute(kGreatest ? greater : lesser, partsOfOperands(d, type, part));
    return rectifies ? d.compute(greater, {extreme, kZeroRow}) : extreme;
  }));
}

// dp4a and dp2a: the parts of `a` times as many bytes of `b`, added to `c`.
template <unsigned kParts>
void decodeDotProduct(Decoder& d) {
  const Handler dot = lanewise([](U64 a, U64 b, U64 c, bool aSigned, bool bSigned) {
    constexpr U64 kBits = 32 / kParts;
    for (U64 part = 0; part < kParts; ++part) {
      c += extend(a >> (part * kBits), kBits, aSigned) * extend(b >> (part * 8), 8, bSigned);
    }
    return c;
  });
  const Row aSigned = d.constant(d.takeType().isSigned());
  const Row bSigned = d.constant(d.takeType().isSigned());
  Row b = d.source(2, kB32);
  if (kParts == 2 && d.takeOneOf({".lo", ".hi"}) == 1) b = d.compute(kShiftDown, {b, d.constant(16)});
  d.assign(d.compute(dot, {d.source(1, kB32), b, d.source(3, kB32), aSigned, bSigned}));
}

constexpr Opcode kIntegerOpcodes[] = {
    {"add", decodeAdd<false>},
    {"addc", decodeAdd<true>},
    {"sub", decodeSubtract<false>},
    {"subc", decodeSubtract<true>},
    {"mul", decodeMultiply<multiply>},
    {"mul24", decodeMultiply<multiply24>},
    {"mad", decodeMultiplyAdd<multiply, false>},
    {"madc", decodeMultiplyAdd<multiply, true>},
    {"mad24", decodeMultiplyAdd<multiply24, false>},
    {"div", decodeDivide},
    {"rem", decodeRemainder},
    {"neg", decodeNegate},
    {"abs", decodeAbsolute},
    {"sad", decodeSumOfDifference},
    {"min", decodeExtreme<false>},
    {"max", decodeExtreme<true>},
    {"dp4a", decodeDotProduct<4>},
    {"dp2a", decodeDotProduct<2>},
};

}  // namespace

std::span<const Opcode> integerOpcodes() { return kIntegerOpcodes; }

}  // namespace fargpu::soft
