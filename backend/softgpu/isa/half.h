#pragma once

#include <cstdint>

namespace fargpu::soft {

enum class Rounding : std::uint8_t { kNearest, kTowardZero, kDown, kUp };

double roundToInteger(double value, Rounding rounding);

// Conversions for the two 16-bit formats: bf16 if `brain` is set, else f16.
double fromHalf(std::uint16_t bits, bool brain);
std::uint16_t toHalf(double value, bool brain, Rounding rounding);

// a + b, with the last bit set if it is inexact. Rounding that to a half is the same as rounding the exact sum.
double sumRoundedToOdd(double a, double b);

}  // namespace fargpu::soft
