#include <algorithm>

#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

constexpr U32 kNotFound = ~U32{0};

template <const Handler& kLogic>
void decodeLogic(Decoder& d) {
  const Type type = d.takeType();
  d.apply(kLogic, {type, type});
}

void decodeNot(Decoder& d) {
  const Type type = d.takeType();
  d.assign(d.compute(kXor, {d.source(1, type), d.constant(type == kPred ? 1 : ~U64{0})}));
}

void decodeLogicalNot(Decoder& d) {
  const Type type = d.takeType();
  d.assign(d.compute(lanewise([](U64 a, U64 mask) { return (a & mask) == 0; }),
                     {d.source(1, type), d.constant(lowBits(type.bits()))}));
}

void decodeTruthTable(Decoder& d) {
  const auto lookUp = [](U32 a, U32 b, U32 c, U32 table) {
    U32 result = 0;
    for (U32 entry = 0; entry < 8; ++entry) {
      const U32 matches = ((entry & 4) != 0 ? a : ~a) & ((entry & 2) != 0 ? b : ~b) & ((entry & 1) != 0 ? c : ~c);
      result |= (table >> entry & 1) != 0 ? matches : 0;
    }
    return result;
  };
  d.apply(lanewise(lookUp), {d.takeType(), kB32, kB32, kB32});
}

void decodeShiftLeft(Decoder& d) {
  d.apply(lanewise([](U64 a, U32 count) { return count < 64 ? a << count : 0; }), {d.takeType(), kB32});
}

void decodeShiftRight(Decoder& d) {
  const Type type = d.takeType();
  const auto shift = []<typename T>(T a, U32 count) -> T {
    constexpr U32 kTop = sizeof(T) * 8 - 1;
    return count <= kTop || std::is_signed_v<T> ? a >> std::min(count, kTop) : 0;
  };
  d.apply(forIntegers(type, shift), {type, kB32});
}

// A bit count under .clamp or .wrap.
Row limitedCount(Decoder& d, std::size_t operand, bool clamp) {
  const Handler limit = lanewise([](U32 count, bool clamps) { return clamps ? std::min(count, 32U) : count % 32; });
  return d.compute(limit, {d.source(operand, kB32), d.constant(clamp)});
}

bool takeClamp(Decoder& d) { return d.takeOneOf({".wrap", ".clamp"}) == 1; }

Row joinWords(Decoder& d) { return d.compute(kJoin, {d.source(1, kB32), d.source(2, kB32), d.constant(32)}); }

void decodeFunnelShift(Decoder& d) {
  d.takeType();
  const bool left = d.takeOneOf({".r", ".l"}) == 1;
  d.assign(d.compute(left ? lanewise([](U64 both, U32 count) { return both << count >> 32; }) : kShiftDown,
                     {joinWords(d), limitedCount(d, 3, takeClamp(d))}));
}

void decodeMask(Decoder& d) {
  d.takeType();
  const bool clamp = takeClamp(d);
  d.assign(d.compute(lanewise([](U32 start, U32 count) { return lowBits(count) << start; }),
                     {limitedCount(d, 1, clamp), limitedCount(d, 2, clamp)}));
}

void decodeExtend(Decoder& d) {
  const Type type = d.takeType();
  d.assign(d.compute(lanewise([](U64 a, U32 count, bool isSigned) { return extend(a, count, isSigned); }),
                     {d.source(1, type), limitedCount(d, 2, takeClamp(d)), d.constant(type.isSigned())}));
}

void decodePopulation(Decoder& d) {
  const Type type = d.takeType();
  d.apply(forWords(type, []<typename T>(T a) { return std::popcount(a); }), {type});
}

void decodeLeadingZeros(Decoder& d) {
  const Type type = d.takeType();
  d.apply(forWords(type, []<typename T>(T a) { return std::countl_zero(a); }), {type});
}

void decodeReverse(Decoder& d) {
  const Type type = d.takeType();
  const auto reverse = []<typename T>(T a) {
    T reversed = 0;
    for (unsigned bit = 0; bit < sizeof(T) * 8; ++bit) reversed = reversed << 1 | (a >> bit & 1);
    return reversed;
  };
  d.apply(forWords(type, reverse), {type});
}

void decodeFindTopBit(Decoder& d) {
  const Type type = d.takeType();
  const auto find = []<typename T>(T a, bool isSigned, bool asShift) -> U32 {
    constexpr U32 kTop = sizeof(T) * 8 - 1;
    if (isSigned && a >> kTop != 0) a = ~a;
    if (a == 0) return kNotFound;
    return asShift ? std::countl_zero(a) : kTop - std::countl_zero(a);
  };
  d.assign(d.compute(forWords(type, find),
                     {d.source(1, type), d.constant(type.isSigned()), d.constant(d.take(".shiftamt"))}));
}

void decodeFindNthBit(Decoder& d) {
  const auto find = [](U32 mask, U32 base, S32 offset) {
    if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : kNotFound;
    const int step = offset > 0 ? 1 : -1;
    for (U32 position = base; position < 32; position += step) {
      if ((mask >> position & 1) != 0) offset -= step;
      if (offset == 0) return position;
    }
    return kNotFound;
  };
  d.apply(lanewise(find), {d.takeType(), kB32, kS32});
}

void decodeExtractField(Decoder& d) {
  const Type type = d.takeType();
  const auto extract = []<typename T>(T a, U8 start, U8 length) {
    // Past the top of `a`, the field goes on with its sign or with zeros.
    const U64 beyond = std::is_signed_v<T> ? static_cast<U64>(static_cast<S64>(a) >> 63) : 0;
    const U64 field = start < sizeof(T) * 8 ? static_cast<U64>(a >> start) : beyond;
    return extend(field, std::min<U64>(length, 64), std::is_signed_v<T>);
  };
  d.apply(forIntegers(type, extract), {type, kB32, kB32});
}

void decodeInsertField(Decoder& d) {
  const Type type = d.takeType();
  const auto insert = [](U64 field, U64 into, U8 start, U8 length) {
    if (start >= 64) return into;
    const U64 mask = lowBits(length) << start;
    return (into & ~mask) | (field << start & mask);
  };
  d.apply(lanewise(insert), {type, type, kB32, kB32});
}

// Each of prmt's modes picks one of four fixed selectors; here they are packed with the first in the lowest bits.
constexpr U64 kPermuteSelectors[] = {0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                     0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};

void decodePermute(Decoder& d) {
  d.takeType();
  Row selector = d.source(3, kB32);
  const int mode = d.takeOneOf({".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"});
  if (mode != Decoder::kNone) {
    selector = d.compute(lanewise([](U64 choice, U64 selectors) { return selectors >> (choice % 4 * 16); }),
                         {selector, d.constant(kPermuteSelectors[mode])});
  }
  const auto permute = [](U64 bytes, U64 nibbles) {
    U64 result = 0;
    for (U64 at = 0; at < 4; ++at, nibbles >>= 4) {
      const U64 byte = bytes >> (nibbles % 8 * 8) & 0xFF;
      result |= ((nibbles & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (at * 8);
    }
    return result;
  };
  d.assign(d.compute(lanewise(permute), {joinWords(d), selector}));
}

constexpr Opcode kBitsOpcodes[] = {
    {"and", decodeLogic<kAnd>},  {"or", decodeLogic<kOr>},   {"xor", decodeLogic<kXor>},  {"not", decodeNot},
    {"cnot", decodeLogicalNot},  {"lop3", decodeTruthTable}, {"shl", decodeShiftLeft},    {"shr", decodeShiftRight},
    {"shf", decodeFunnelShift},  {"bmsk", decodeMask},       {"szext", decodeExtend},     {"popc", decodePopulation},
    {"clz", decodeLeadingZeros}, {"brev", decodeReverse},    {"bfind", decodeFindTopBit}, {"fns", decodeFindNthBit},
    {"bfe", decodeExtractField}, {"bfi", decodeInsertField}, {"prmt", decodePermute},
};

}  // namespace

std::span<const Opcode> bitOpcodes() { return kBitsOpcodes; }

}  // namespace fargpu::soft
