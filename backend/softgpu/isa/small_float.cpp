#include "backend/softgpu/isa/small_float.h"

namespace fargpu::soft {

double roundToInteger(double value, Rounding rounding) {
  if (rounding == Rounding::kNearest) return std::nearbyint(value);
  if (rounding == Rounding::kNearestAway) return std::round(value);
  if (rounding == Rounding::kTowardZero) return std::trunc(value);
  return rounding == Rounding::kDown ? std::floor(value) : std::ceil(value);
}

double sumRoundedToOdd(double a, double b) {
  const double sum = a + b;
  const double partOfB = sum - a;
  const double lost = (a - (sum - partOfB)) + (b - partOfB);
  if (!std::isfinite(sum) || lost == 0 || std::bit_cast<std::uint64_t>(sum) % 2 == 1) return sum;
  return std::nextafter(sum, std::copysign(HUGE_VAL, lost));
}

}  // namespace fargpu::soft
