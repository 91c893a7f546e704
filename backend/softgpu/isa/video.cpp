// The video instructions: each picks bytes or halves out of its operands, and works on them as wide signed numbers.

#include <algorithm>

#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// One field of the pair of operands a and b, or of the result.
struct VideoField {
  unsigned shift;
  unsigned bits;
};

// The fields that a selector such as `.b3210` or `.h1` names, lowest first. With no selector, `count` that fill a word.
std::vector<VideoField> videoFields(Decoder& d, std::string_view selector, unsigned count, unsigned start) {
  std::vector<VideoField> fields;
  if (selector.empty()) {
    for (unsigned at = 0; at < count; ++at) fields.push_back({start + at * 32 / count, 32 / count});
    return fields;
  }
  const unsigned bits = selector.starts_with(".b") ? 8 : 16;
  for (std::size_t at = selector.size(); at-- > 2;) {
    // A scalar instruction numbers the fields of each operand apart.
    const unsigned shift = (count == 1 ? start : 0) + static_cast<unsigned>(selector[at] - '0') * bits;
    if (shift >= 64) d.refuse();
    fields.push_back({shift % 64, bits});
  }
  return fields;
}

Operand withoutSelector(Operand operand) {
  operand.component = {};
  return operand;
}

using VideoOperation = S64 (*)(S64 a, S64 b);

S64 videoAdd(S64 a, S64 b) { return a + b; }
S64 videoSubtract(S64 a, S64 b) { return a - b; }
S64 videoDistance(S64 a, S64 b) { return std::abs(a - b); }
S64 videoMin(S64 a, S64 b) { return std::min(a, b); }
S64 videoMax(S64 a, S64 b) { return std::max(a, b); }
S64 videoAverage(S64 a, S64 b) { return (a + b + (a + b >= 0 ? 1 : 0)) >> 1; }

struct VideoStep {
  struct Part {
    VideoField result, a, b;
  };
  VideoOperation operation;
  VideoOperation fold;  // Combines each part with c. If null, each part replaces its field of c.
  bool resultSigned, aSigned, bSigned, saturates;
  Row result, a, b, c;
  std::vector<Part> parts;

  void operator()(Warp& warp, LaneMask lanes) const {
    forEachLane(lanes, [&](unsigned lane) {
      const U64 both = fromBits<U32>(warp.row(a)[lane]) | warp.row(b)[lane] << 32;
      const auto pick = [&](VideoField field, bool isSigned) {
        return static_cast<S64>(extend(both >> field.shift, field.bits, isSigned));
      };
      U64 total = extend(warp.row(c)[lane], 32, resultSigned);
      for (const Part& part : parts) {
        S64 value = operation(pick(part.a, aSigned), pick(part.b, bSigned));
        const auto highest = static_cast<S64>(lowBits(part.result.bits - (resultSigned ? 1 : 0)));
        if (saturates) value = std::clamp(value, resultSigned ? ~highest : 0, highest);
        const U64 mask = lowBits(part.result.bits) << part.result.shift;
        total = fold != nullptr ? fold(static_cast<S64>(total), value)
                                : (total & ~mask) | (toBits(value) << part.result.shift & mask);
      }
      warp.row(result)[lane] = total;
    });
  }
};

void emitVideo(Decoder& d, VideoOperation operation, unsigned count, bool resultSigned) {
  constexpr VideoOperation kFolds[] = {nullptr, videoAdd, videoMin, videoMax};
  VideoStep step{.operation = operation,
                 .fold = kFolds[d.takeOneOf({".add", ".min", ".max"}) + 1],
                 .resultSigned = resultSigned,
                 .aSigned = d.takeType().isSigned(),
                 .bSigned = d.takeType().isSigned(),
                 .saturates = d.take(".sat"),
                 .result = d.result(withoutSelector(d.operand(0))),
                 .a = d.source(withoutSelector(d.operand(1)), kB32),
                 .b = d.source(withoutSelector(d.operand(2)), kB32),
                 .c = d.operandCount() > 3 ? d.source(3, kB32) : kZeroRow};
  const std::vector<VideoField> a = videoFields(d, d.operand(1).component, count, 0);
  const std::vector<VideoField> b = videoFields(d, d.operand(2).component, count, 32);
  if (operation == nullptr || a.size() != count || b.size() != count) return d.refuse();
  for (const VideoField field : videoFields(d, d.operand(0).component, count, 0)) {
    const unsigned at = field.shift * count / 32 % count;
    step.parts.push_back({field, a[at], b[at]});
  }
  d.emitClosure(std::move(step));
}

template <VideoOperation kOperation, unsigned kCount>
void decodeVideo(Decoder& d) {
  emitVideo(d, kOperation, kCount, d.takeType().isSigned());
}

template <bool kLeft, bool kClamps>
S64 videoShift(S64 a, S64 b) {
  const S64 count = kClamps ? std::clamp<S64>(b, 0, 32) : b & 31;
  constexpr unsigned kIntermediateBits = 34;
  return kLeft ? static_cast<S64>(extend(toBits(a) << count, kIntermediateBits, true)) : a >> count;
}

template <bool kLeft>
void decodeVideoShift(Decoder& d) {
  if (d.takeOneOf({".wrap", ".clamp"}) == 1) return decodeVideo<videoShift<kLeft, true>, 1>(d);
  decodeVideo<videoShift<kLeft, false>, 1>(d);
}

template <typename Compare>
S64 videoCompare(S64 a, S64 b) {
  return Compare{}(a, b) ? 1 : 0;
}

template <unsigned kCount>
void decodeVideoComparison(Decoder& d) {
  constexpr VideoOperation kRelations[] = {nullptr,
                                           videoCompare<std::equal_to<>>,
                                           videoCompare<std::not_equal_to<>>,
                                           videoCompare<std::less<>>,
                                           videoCompare<std::less_equal<>>,
                                           videoCompare<std::greater<>>,
                                           videoCompare<std::greater_equal<>>};
  emitVideo(d, kRelations[d.takeOneOf({".eq", ".ne", ".lt", ".le", ".gt", ".ge"}) + 1], kCount, false);
}

constexpr Opcode kVideoOpcodes[] = {
    {"vadd", decodeVideo<videoAdd, 1>},
    {"vadd2", decodeVideo<videoAdd, 2>},
    {"vadd4", decodeVideo<videoAdd, 4>},
    {"vsub", decodeVideo<videoSubtract, 1>},
    {"vsub2", decodeVideo<videoSubtract, 2>},
    {"vsub4", decodeVideo<videoSubtract, 4>},
    {"vabsdiff", decodeVideo<videoDistance, 1>},
    {"vabsdiff2", decodeVideo<videoDistance, 2>},
    {"vabsdiff4", decodeVideo<videoDistance, 4>},
    {"vmin", decodeVideo<videoMin, 1>},
    {"vmin2", decodeVideo<videoMin, 2>},
    {"vmin4", decodeVideo<videoMin, 4>},
    {"vmax", decodeVideo<videoMax, 1>},
    {"vmax2", decodeVideo<videoMax, 2>},
    {"vmax4", decodeVideo<videoMax, 4>},
    {"vset", decodeVideoComparison<1>},
    {"vset2", decodeVideoComparison<2>},
    {"vset4", decodeVideoComparison<4>},
    {"vavrg2", decodeVideo<videoAverage, 2>},
    {"vavrg4", decodeVideo<videoAverage, 4>},
    {"vshl", decodeVideoShift<true>},
    {"vshr", decodeVideoShift<false>},
};

}  // namespace

std::span<const Opcode> videoOpcodes() { return kVideoOpcodes; }

}  // namespace fargpu::soft
