#include "backend/softgpu/isa/float_steps.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// A comparison is the set of relations under which it holds.
enum Relation : U32 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

constexpr std::pair<std::string_view, U32> kComparisons[] = {{".eq", kEqual},
                                                             {".ne", kLess | kGreater},
                                                             {".lt", kLess},
                                                             {".le", kLess | kEqual},
                                                             {".gt", kGreater},
                                                             {".ge", kGreater | kEqual},
                                                             {".lo", kLess},
                                                             {".ls", kLess | kEqual},
                                                             {".hi", kGreater},
                                                             {".hs", kGreater | kEqual},
                                                             {".equ", kEqual | kUnordered},
                                                             {".neu", kLess | kGreater | kUnordered},
                                                             {".ltu", kLess | kUnordered},
                                                             {".leu", kLess | kEqual | kUnordered},
                                                             {".gtu", kGreater | kUnordered},
                                                             {".geu", kGreater | kEqual | kUnordered},
                                                             {".num", kLess | kEqual | kGreater},
                                                             {".nan", kUnordered}};

Row compare(Decoder& d, Type type, Row a, Row b, U32 relations) {
  const auto forType = [&](auto lambda) {
    return type.isFloating() ? forFloats(type, lambda) : forIntegers(type, lambda);
  };
  if (!type.isFloating()) relations &= ~kUnordered;
  relations &= kLess | kEqual | kGreater | kUnordered;
  if ((relations & kUnordered) != 0) return d.compute(kXor, {compare(d, type, a, b, ~relations), d.constant(1)});
  if ((relations & (kLess | kGreater)) == kGreater) return compare(d, type, b, a, relations ^ (kLess | kGreater));
  switch (relations) {
    case kEqual:
      return d.compute(forType([]<typename T>(T x, T y) { return x == y; }), {a, b});
    case kLess:
      return d.compute(forType([]<typename T>(T x, T y) { return x < y; }), {a, b});
    case kLess | kEqual:
      return d.compute(forType([]<typename T>(T x, T y) { return x <= y; }), {a, b});
    case kLess | kGreater:
      return d.compute(forType([]<typename T>(T x, T y) { return x < y || x > y; }), {a, b});
    default:
      return relations == 0 ? kZeroRow
                            : d.compute(forType([]<typename T>(T x, T y) { return x <= y || x > y; }), {a, b});
  }
}

// What set and setp share: operands 1 and 2 are compared, and the outcome may be combined with operand 3.
class Comparison {
 public:
  Comparison(Decoder& d, Type type) : d_(d), type_(type), flush_(d.take(".ftz")) {
    for (const auto& [name, relations] : kComparisons) {
      if (d.take(name)) relations_ = relations;
    }
    if (relations_ == 0) d.refuse();
    const Handler combiners[] = {nullptr, kAnd, kOr, kXor};
    combine_ = combiners[d.takeOneOf({".and", ".or", ".xor"}) + 1];
  }

  Row outcome(unsigned part, bool inverted = false) {
    const auto input = [&](std::size_t at) { return unpackFloat(d_, d_.source(at, type_), type_, part, flush_); };
    const Row holds = compare(d_, type_, input(1), input(2), inverted ? ~relations_ : relations_);
    return combine_ == nullptr ? holds : d_.compute(combine_, {holds, d_.source(3, kPred)});
  }

 private:
  Decoder& d_;
  Type type_;
  bool flush_;
  U32 relations_ = 0;
  Handler combine_ = nullptr;
};

void decodeSetPredicate(Decoder& d) {
  const Type type = d.takeType();
  Comparison comparison(d, type);
  const Row first = comparison.outcome(0);
  if (d.operand(0).kind != Operand::kPair) return d.assign(first);
  const Row second = type.paired ? comparison.outcome(1) : comparison.outcome(0, true);
  const auto [p, q] = d.resultPair(0);
  // One step writes both, since either may be the instruction's own guard.
  const Handler copyBoth = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) {
      for (const int at : {0, 1}) warp.row(instruction.rows[at])[lane] = warp.row(instruction.rows[at + 2])[lane];
    });
  };
  d.emit(copyBoth, {p, q, first, second});
}

void decodeSet(Decoder& d) {
  const Type resultType = d.takeType();
  const Type type = d.takeType();
  Comparison comparison(d, type);
  U64 truth = ~U64{0};
  if (resultType == kF32) truth = toBits(1.0F);
  if (resultType.isHalf()) truth = halfFormat(resultType).encode(1);
  d.assign(forEachPart(d, type, [&](unsigned part) {
    return d.compute(kSelect, {d.constant(truth), kZeroRow, comparison.outcome(part)});
  }));
}

void decodeSelect(Decoder& d) {
  const Type type = d.takeType();
  d.apply(kSelect, {type, type, kPred});
}

void decodeSelectBySign(Decoder& d) {
  const Type type = d.takeType();
  const Type signType = d.takeType();
  const Row sign = unpackFloat(d, d.source(3, signType), signType, 0, d.take(".ftz"));
  const Row notNegative = compare(d, signType, sign, kZeroRow, kGreater | kEqual);
  d.assign(d.compute(kSelect, {d.source(1, type), d.source(2, type), notNegative}));
}

constexpr Opcode kComparisonOpcodes[] = {
    {"setp", decodeSetPredicate}, {"set", decodeSet}, {"selp", decodeSelect}, {"slct", decodeSelectBySign}};

}  // namespace

std::span<const Opcode> comparisonOpcodes() { return kComparisonOpcodes; }

}  // namespace fargpu::soft
