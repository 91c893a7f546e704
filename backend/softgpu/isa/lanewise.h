#pragma once

// Makes a Handler from a lambda that computes one lane's result. The lambda's parameter types say how to read rows 1
// and up; its result goes to row 0.

#include <bit>
#include <type_traits>

#include "backend/softgpu/exec/vectorized.h"
#include "backend/softgpu/exec/warp.h"
#include "backend/softgpu/ptx/type.h"

namespace fargpu::soft {

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;
using S8 = std::int8_t;
using S16 = std::int16_t;
using S32 = std::int32_t;
using S64 = std::int64_t;

template <typename T>
T fromBits(U64 bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<U32>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

template <typename T>
U64 toBits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr U32 kOnlyNan = 0x7FFFFFFF;  // A GPU's single-precision arithmetic produces no other.
    return value != value ? kOnlyNan : std::bit_cast<U32>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<U64>(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? 1 : 0;
  } else {
    return static_cast<U64>(value);
  }
}

constexpr U64 lowBits(U64 count) { return count >= 64 ? ~U64{0} : (U64{1} << count) - 1; }

// The low `count` bits of `value`, extended to 64.
constexpr U64 extend(U64 value, U64 count, bool isSigned) {
  const bool negative = isSigned && count > 0 && (value >> (count - 1) & 1) != 0;
  return negative ? value | ~lowBits(count) : value & lowBits(count);
}

template <auto kMethod>
struct Lanewise;

template <typename Lambda, typename Output, typename... Inputs, Output (Lambda::*kMethod)(Inputs...) const>
struct Lanewise<kMethod> {
  static void run(Warp& warp, const Instruction& instruction, LaneMask lanes) {
    runOn(warp, instruction, lanes, std::index_sequence_for<Inputs...>{});
  }

  template <std::size_t... kIndex>
  [[gnu::always_inline]] static void runOn(Warp& warp, const Instruction& instruction, LaneMask lanes,
                                           std::index_sequence<kIndex...> /*inputs*/) {
    const std::array<const U64*, sizeof...(Inputs)> inputs{warp.row(instruction.rows[kIndex + 1]).data()...};
    const auto compute = [&](unsigned lane) {
      return toBits((Lambda{}.*kMethod)(fromBits<Inputs>(inputs[kIndex][lane])...));
    };
    setLanes(warp.row(instruction.rows[0]), lanes, compute);
  }
};

template <typename Lambda>
constexpr Handler lanewise(Lambda /*lambda*/) {
  return vectorized<Lanewise<&Lambda::operator()>::run>;
}

// The rest take a lambda of the form `[]<typename T>(T a, ...)`, and return null for a type that they do not cover.
template <typename T, typename Lambda>
constexpr Handler lanewiseAs(Lambda /*lambda*/) {
  return vectorized<Lanewise<&Lambda::template operator()<T>>::run>;
}

template <typename Lambda>
Handler forWords(Type type, Lambda lambda) {
  if (type.bytes == 4) return lanewiseAs<U32>(lambda);
  return type.bytes == 8 ? lanewiseAs<U64>(lambda) : nullptr;
}

template <typename Lambda>
Handler forIntegers(Type type, Lambda lambda) {
  if (type.bytes == 2) return type.isSigned() ? lanewiseAs<S16>(lambda) : lanewiseAs<U16>(lambda);
  if (!type.isSigned()) return forWords(type, lambda);
  if (type.bytes == 4) return lanewiseAs<S32>(lambda);
  return type.bytes == 8 ? lanewiseAs<S64>(lambda) : nullptr;
}

// Half precision is computed in double precision; see float_steps.h.
template <typename Lambda>
Handler forFloats(Type type, Lambda lambda) {
  return type.element() == kF32 ? lanewiseAs<float>(lambda) : lanewiseAs<double>(lambda);
}

// These give the right low bits for every integer type, whatever lies above.
extern const Handler kAdd;
extern const Handler kAnd;
extern const Handler kOr;
extern const Handler kXor;
extern const Handler kSelect;     // (ifTrue, ifFalse, predicate)
extern const Handler kShiftDown;  // (value, bits)
extern const Handler kJoin;       // (low, high, bits of low)

}  // namespace fargpu::soft
