#pragma once

// Floating-point modifiers become steps before and after a plain operation, so no operation has to know about them.
// In between, a value is in its working form: a float for f32, and a double for every other type.

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/small_float.h"

namespace fargpu::soft {

struct FloatStyle {
  Rounding rounding = Rounding::kNearest;
  bool flush = false;
  bool saturate = false;
  bool rectify = false;
  bool stayFinite = false;
};

FloatStyle takeFloatStyle(Decoder& d);

// The bits of one half of a pair, for `part` 0 or 1, or of any other value for `part` 0.
Row partOf(Decoder& d, Row bits, Type type, unsigned part);
// The working form of `bits`, or of its upper half for `part` 1 of a pair.
Row unpackFloat(Decoder& d, Row bits, Type type, unsigned part, bool flush);
// The bits of one value of `type`, or of one half of a pair.
Row packFloat(Decoder& d, Row value, Type type, const FloatStyle& style);
// As Decoder::compute, with the CPU rounding as asked.
Row computeRounded(Decoder& d, Handler handler, const std::vector<Row>& inputs, Rounding rounding);

// The bits of computePart(0), joined with those of computePart(1) if `type` is a pair.
template <typename ComputePart>
Row forEachPart(Decoder& d, Type type, ComputePart computePart) {
  const Row low = computePart(0U);
  return type.paired ? d.compute(kJoin, {low, computePart(1U), d.constant(type.element().bits())}) : low;
}

}  // namespace fargpu::soft
