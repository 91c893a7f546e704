#include "backend/softgpu/isa/half.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fargpu::soft {
namespace {

constexpr int kSignBit = 0x8000;
constexpr int kNan = 0x7FFF;

struct Format {
  explicit Format(bool brain)
      : fractionBits(brain ? 7 : 10), bias(brain ? 127 : 15), infinity((2 * bias + 1) << fractionBits) {}
  int fractionBits;
  int bias;
  int infinity;
};

}  // namespace

double roundToInteger(double value, Rounding rounding) {
  if (rounding == Rounding::kNearest) return std::nearbyint(value);
  if (rounding == Rounding::kTowardZero) return std::trunc(value);
  return rounding == Rounding::kDown ? std::floor(value) : std::ceil(value);
}

double fromHalf(std::uint16_t bits, bool brain) {
  const Format format(brain);
  const int magnitude = bits & ~kSignBit;
  if (magnitude > format.infinity) return NAN;
  const int exponent = std::max(magnitude >> format.fractionBits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fractionBits);
  const double value =
      magnitude == format.infinity ? HUGE_VAL : std::ldexp(significand, exponent - format.bias - format.fractionBits);
  return (bits & kSignBit) != 0 ? -value : value;
}

std::uint16_t toHalf(double value, bool brain, Rounding rounding) {
  const Format format(brain);
  if (std::isnan(value)) return kNan;
  const int sign = std::signbit(value) ? kSignBit : 0;
  if (std::isinf(value)) return sign | format.infinity;

  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  const double significand = std::abs(roundToInteger(std::ldexp(value, format.fractionBits - exponent), rounding));
  // The significand's leading one, and any carry from rounding, spill into the exponent field.
  const int magnitude = ((exponent + format.bias - 1) << format.fractionBits) + static_cast<int>(significand);
  const bool mayOverflow = rounding == Rounding::kNearest || rounding == (sign != 0 ? Rounding::kDown : Rounding::kUp);
  return sign | std::min(magnitude, mayOverflow ? format.infinity : format.infinity - 1);
}

double sumRoundedToOdd(double a, double b) {
  const double sum = a + b;
  const double partOfB = sum - a;
  const double lost = (a - (sum - partOfB)) + (b - partOfB);
  if (!std::isfinite(sum) || lost == 0 || std::bit_cast<std::uint64_t>(sum) % 2 == 1) return sum;
  return std::nextafter(sum, std::copysign(HUGE_VAL, lost));
}

}  // namespace fargpu::soft
