#include <cmath>

#include "backend/softgpu/isa/float_steps.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

void applyFloating(Decoder& d, Type type, Handler handler, std::size_t inputCount) {
  const FloatStyle style = takeFloatStyle(d);
  d.takeAny({".approx", ".full"});  // The exact result is within every error bound that PTX gives.
  d.assign(forEachPart(d, type, [&](unsigned part) {
    std::vector<Row> inputs(inputCount);
    for (std::size_t at = 0; at < inputCount; ++at) {
      inputs[at] = unpackFloat(d, d.source(at + 1, type), type, part, style.flush);
    }
    return packFloat(d, computeRounded(d, handler, inputs, style.rounding), type, style);
  }));
}

template <std::size_t kInputs, auto kLambda>
void decodePlain(Decoder& d) {
  const Type type = d.takeType();
  applyFloating(d, type, forFloats(type, kLambda), kInputs);
}

void decodeFusedMultiplyAdd(Decoder& d) {
  const Type type = d.takeType();
  const Handler fused = type.isHalf() ? lanewise([](double a, double b, double c) { return sumRoundedToOdd(a * b, c); })
                                      : forFloats(type, []<typename T>(T a, T b, T c) { return std::fma(a, b, c); });
  applyFloating(d, type, fused, 3);
}

// Unlike fmin and fmax, PTX puts -0 below +0.
template <bool kGreatest, bool kKeepsNan>
constexpr auto kExtreme = []<typename T>(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == kKeepsNan ? a : b;
  return (a == b ? std::signbit(a) : a < b) == kGreatest ? b : a;
};

template <bool kGreatest, bool kKeepsNan>
void decodeExtremeOf(Decoder& d) {
  if (d.take(".xorsign") && d.take(".abs")) {
    return decodePlain<2, []<typename T>(T a, T b) {
      return std::copysign(kExtreme<kGreatest, kKeepsNan>(std::abs(a), std::abs(b)),
                           std::signbit(a) == std::signbit(b) ? T{1} : T{-1});
    }>(d);
  }
  if (d.operandCount() < 4) return decodePlain<2, kExtreme<kGreatest, kKeepsNan>>(d);
  decodePlain<3, []<typename T>(T a, T b, T c) {
    return kExtreme<kGreatest, kKeepsNan>(kExtreme<kGreatest, kKeepsNan>(a, b), c);
  }>(d);
}

template <bool kGreatest>
void decodeFloatExtreme(Decoder& d) {
  return d.take(".NaN") ? decodeExtremeOf<kGreatest, true>(d) : decodeExtremeOf<kGreatest, false>(d);
}

void decodeCopySign(Decoder& d) {
  const Type type = d.takeType();
  d.assign(d.compute(lanewise([](U64 a, U64 b, U64 sign) { return (a & sign) | (b & ~sign); }),
                     {d.source(1, type), d.source(2, type), d.constant(U64{1} << (type.bits() - 1))}));
}

void decodeTest(Decoder& d) {
  constexpr U32 kFinite = 1 << FP_ZERO | 1 << FP_SUBNORMAL | 1 << FP_NORMAL;
  constexpr U32 kClasses[] = {
      kFinite,          1 << FP_INFINITE, kFinite | 1 << FP_INFINITE, 1 << FP_NAN, 1 << FP_ZERO | 1 << FP_NORMAL,
      1 << FP_SUBNORMAL};
  const int test = d.takeOneOf({".finite", ".infinite", ".number", ".notanumber", ".normal", ".subnormal"});
  if (test == Decoder::kNone) return d.refuse();
  const Type type = d.takeType();
  d.assign(d.compute(forFloats(type, []<typename T>(T a, U32 classes) { return classes >> std::fpclassify(a) & 1; }),
                     {d.source(1, type), d.constant(kClasses[test])}));
}

constexpr auto kSum = []<typename T>(T a, T b) { return a + b; };
constexpr auto kDifference = []<typename T>(T a, T b) { return a - b; };
constexpr auto kProduct = []<typename T>(T a, T b) { return a * b; };
constexpr auto kQuotient = []<typename T>(T a, T b) { return a / b; };
constexpr auto kNegation = []<typename T>(T a) { return -a; };
constexpr auto kMagnitude = []<typename T>(T a) { return std::abs(a); };
constexpr auto kReciprocal = []<typename T>(T a) { return 1 / a; };
constexpr auto kRoot = []<typename T>(T a) { return std::sqrt(a); };
constexpr auto kReciprocalRoot = []<typename T>(T a) { return static_cast<T>(1 / std::sqrt(double{a})); };
constexpr auto kSine = []<typename T>(T a) { return std::sin(a); };
constexpr auto kCosine = []<typename T>(T a) { return std::cos(a); };
constexpr auto kLogarithm = []<typename T>(T a) { return std::log2(a); };
constexpr auto kPower = []<typename T>(T a) { return std::exp2(a); };
constexpr auto kHyperbolicTangent = []<typename T>(T a) { return std::tanh(a); };

constexpr Opcode kFloatingOpcodes[] = {
    {"add", decodePlain<2, kSum>},
    {"sub", decodePlain<2, kDifference>},
    {"mul", decodePlain<2, kProduct>},
    {"div", decodePlain<2, kQuotient>},
    {"fma", decodeFusedMultiplyAdd},
    {"mad", decodeFusedMultiplyAdd},
    {"neg", decodePlain<1, kNegation>},
    {"abs", decodePlain<1, kMagnitude>},
    {"min", decodeFloatExtreme<false>},
    {"max", decodeFloatExtreme<true>},
    {"rcp", decodePlain<1, kReciprocal>},
    {"sqrt", decodePlain<1, kRoot>},
    {"rsqrt", decodePlain<1, kReciprocalRoot>},
    {"sin", decodePlain<1, kSine>},
    {"cos", decodePlain<1, kCosine>},
    {"lg2", decodePlain<1, kLogarithm>},
    {"ex2", decodePlain<1, kPower>},
    {"tanh", decodePlain<1, kHyperbolicTangent>},
    {"copysign", decodeCopySign},
    {"testp", decodeTest},
};

}  // namespace

std::span<const Opcode> floatingOpcodes() { return kFloatingOpcodes; }

}  // namespace fargpu::soft
