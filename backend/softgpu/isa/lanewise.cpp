#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

constexpr Handler kAdd = lanewise([](U64 a, U64 b) { return a + b; });
constexpr Handler kAnd = lanewise([](U64 a, U64 b) { return a & b; });
constexpr Handler kOr = lanewise([](U64 a, U64 b) { return a | b; });
constexpr Handler kXor = lanewise([](U64 a, U64 b) { return a ^ b; });
constexpr Handler kSelect =
    lanewise([](U64 ifTrue, U64 ifFalse, U64 predicate) { return (predicate & 1) != 0 ? ifTrue : ifFalse; });
constexpr Handler kShiftDown = lanewise([](U64 value, U64 bits) { return value >> bits; });
constexpr Handler kJoin =
    lanewise([](U64 low, U64 high, U64 bits) { return (low & lowBits(bits)) | high << bits % 64; });

}  // namespace fargpu::soft
