#pragma once

// The floating-point formats that are narrower than f32. A double holds each of their values exactly.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "backend/softgpu/ptx/type.h"

namespace fargpu::soft {

enum class Rounding : std::uint8_t { kNearest, kTowardZero, kDown, kUp, kNearestAway };

double roundToInteger(double value, Rounding rounding);

// a + b, with the last bit set if it is inexact. Rounding that to a half is the same as rounding the exact sum.
double sumRoundedToOdd(double a, double b);

struct SmallFloat {
  enum Specials : std::uint8_t { kInfinityAndNan, kOnlyNan, kNeither };
  int exponentBits;
  int fractionBits;
  Specials specials = kInfinityAndNan;

  constexpr std::uint32_t sign() const { return 1U << (exponentBits + fractionBits); }
  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }
  constexpr std::uint32_t largest() const {
    return sign() - 1 - (specials == kInfinityAndNan ? 1U << fractionBits : specials == kOnlyNan ? 1 : 0);
  }

  // Ignores the bits above the sign.
  double decode(std::uint64_t bits) const {
    const auto magnitude = static_cast<std::uint32_t>(bits & (sign() - 1));
    const int exponent = std::max(static_cast<int>(magnitude >> fractionBits), 1);
    const int significand = static_cast<int>(magnitude) - ((exponent - 1) << fractionBits);
    const double finite = significand * powerOfTwo(exponent - bias() - fractionBits);
    const double value = magnitude > largest() ? HUGE_VAL : finite;
    const bool isNan = magnitude > largest() + (specials == kInfinityAndNan ? 1 : 0);
    return isNan ? double{NAN} : (bits & sign()) != 0 ? -value : value;
  }

  // A format without infinity always stays finite.
  std::uint32_t encode(double value, Rounding rounding = Rounding::kNearest, bool stayFinite = false) const {
    if (std::isnan(value)) return sign() - 1;
    const bool negative = std::signbit(value);
    const bool mayOverflow = std::isinf(value) || (rounding != Rounding::kTowardZero &&
                                                   rounding != (negative ? Rounding::kUp : Rounding::kDown));
    const std::uint32_t limit = largest() + (mayOverflow && !stayFinite && specials == kInfinityAndNan ? 1 : 0);

    const double size = std::min(std::abs(value), powerOfTwo(bias() + 2));
    const int exponent = std::max(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - bias());
    const double scaled = size * powerOfTwo(fractionBits - exponent);
    const double significand = rounding == Rounding::kNearest
                                   ? scaled + 0x1p52 - 0x1p52
                                   : std::abs(roundToInteger(negative ? -scaled : scaled, rounding));
    // The significand's leading one, and any carry from rounding, spill into the exponent field.
    const std::uint32_t magnitude = ((exponent + bias() - 1) << fractionBits) + static_cast<int>(significand);
    return (negative ? sign() : 0) | std::min(magnitude, limit);
  }

 private:
  static double powerOfTwo(int exponent) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
  }
};

inline constexpr SmallFloat kHalf{5, 10};
inline constexpr SmallFloat kBrainHalf{8, 7};
inline constexpr SmallFloat kTensorFloat{8, 10};  // Lies in the top of 32 bits.
inline constexpr int kTensorFloatShift = 13;
inline constexpr SmallFloat kE4M3{4, 3, SmallFloat::kOnlyNan};
inline constexpr SmallFloat kE5M2{5, 2};

constexpr const SmallFloat& halfFormat(Type type) { return type.kind == Type::kBrainFloat ? kBrainHalf : kHalf; }

}  // namespace fargpu::soft
