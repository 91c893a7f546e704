#pragma once

// A matrix that is spread over the registers of a warp.

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

struct MatrixElement {
  std::string_view name;
  unsigned bits;
  // Every value fits a double. `encode` is null for a type that cannot be a result.
  void (*decode)(const Warp::Lanes& bits, unsigned shift, double* values);
  U64 (*encode)(double value);

  unsigned perRegister() const { return std::max(32 / bits, 1U); }
};

// Removes every modifier that names one, and returns them in order.
std::vector<const MatrixElement*> takeMatrixElements(Decoder& d);
const MatrixElement& matrixElementNamed(std::string_view name);

// All of mma's layouts have one form. The matrix is cut into tiles of eight lines, which are numbered downward first.
// Four neighbouring lanes share a line of each tile, and each holds a run of it. A line is a row, except that for the
// second factor it is a column. PTX leaves wmma's layouts open, so they are the same.
struct Fragment {
  const MatrixElement* element = nullptr;
  unsigned lines = 0;
  unsigned length = 0;  // Of a line.
  unsigned run = 0;
  std::vector<Row> rows;  // May hold the fragment several times over.

  static Fragment factor(const MatrixElement& element, unsigned lines, unsigned length) {
    return {&element, lines, length, element.perRegister()};
  }
  static Fragment sum(const MatrixElement& element, unsigned lines, unsigned length) {
    return {&element, lines, length, 2};
  }

  unsigned perLane() const { return lines * length / kLanes; }
  bool isWhole() const { return length % (4 * run) == 0 && rows.size() * element->perRegister() >= perLane(); }

  // Calls visit(row, shift, line, position) for each of a lane's elements, with the place of lane 0's.
  template <typename Visit>
  void forEachElement(Visit visit) const {
    const unsigned perRegister = element->perRegister();
    for (unsigned index = 0; index < rows.size() * perRegister; ++index) {
      const unsigned tile = index % perLane() / run;
      visit(rows[index / perRegister], index % perRegister * element->bits, tile % (lines / 8) * 8,
            tile / (lines / 8) * 4 * run + index % run);
    }
  }
  // How far a lane's elements lie from those of lane 0.
  static unsigned lineOf(unsigned lane) { return lane / 4; }
  unsigned positionOf(unsigned lane) const { return lane % 4 * run; }

  // Element (line, position) is values[line * lineStep + position * positionStep].
  void read(Warp& warp, double* values, unsigned lineStep, unsigned positionStep) const;
  void write(Warp& warp, const double* values) const;
};

}  // namespace fargpu::soft
