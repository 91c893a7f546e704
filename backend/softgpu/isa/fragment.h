#pragma once

// A matrix that is spread over the registers of a warp.

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

struct MatrixElement {
  std::string_view name;
  unsigned bits;
  // Both convert one element of each lane. Every value fits a double. `encode` is null for a type that cannot be a
  // result.
  void (*decode)(const Warp::Lanes& bits, unsigned shift, double* values);
  void (*encode)(const double* values, unsigned shift, Warp::Lanes& bits);

  unsigned perRegister() const { return std::max(32 / bits, 1U); }
};

// Removes every modifier that names one, and returns them in order.
std::vector<const MatrixElement*> takeMatrixElements(Decoder& d);
const MatrixElement& matrixElementNamed(std::string_view name);

// All of mma's layouts have one form. The matrix is cut into tiles of eight lines, which are numbered downward first.
// Four neighbouring lanes share a line of each tile, and each holds a run of it. A line is a row, except that for the
// second factor it is a column. PTX leaves wmma's layouts open, so they are the same.
struct Fragment {
  // Where one of lane 0's elements lies, in the registers and in the matrix.
  struct Place {
    Row row;
    unsigned shift, line, position;
    U64 indexIn(U64 lineStep, U64 positionStep) const { return line * lineStep + position * positionStep; }
  };

  const MatrixElement* element = nullptr;
  unsigned lines = 0;
  unsigned length = 0;  // Of a line.
  unsigned run = 0;
  std::vector<Place> places;

  static Fragment factor(const MatrixElement& element, unsigned lines, unsigned length) {
    return {&element, lines, length, element.perRegister()};
  }
  static Fragment sum(const MatrixElement& element, unsigned lines, unsigned length) {
    return {&element, lines, length, 2};
  }

  unsigned perLane() const { return lines * length / kLanes; }
  // False if `rows` cannot hold the fragment. They may hold it several times over.
  bool placeIn(const std::vector<Row>& rows);

  // Calls visit(lane, how far its elements lie from those of lane 0).
  template <typename Visit>
  void forEachOffset(U64 lineStep, U64 positionStep, Visit visit) const {
    const U64 runStep = run * positionStep;
    for (unsigned line = 0; line < 8; ++line) {
#pragma GCC unroll 4
      for (unsigned part = 0; part < 4; ++part) visit(line * 4 + part, line * lineStep + part * runStep);
    }
  }

  // Element (line, position) is values[line * lineStep + position * positionStep].
  void read(Warp& warp, double* values, unsigned lineStep, unsigned positionStep) const;
  void write(Warp& warp, const double* values) const;
};

}  // namespace fargpu::soft
