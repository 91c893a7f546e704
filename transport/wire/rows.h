#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace fargpu::wire {

// One side of a copy or a fill: `count` rows of `width` bytes, `pitch` apart. On the wire they lie end to end.
struct Rows {
  std::uint64_t address = 0;
  std::uint64_t width = 0;
  std::uint64_t count = 1;
  std::uint64_t pitch = 0;

  // If this id is not 0, the rows are in a slice of that array, and column x of row y has the address y * pitch + x.
  std::uint32_t array = 0;
  std::uint32_t slice = 0;
  static constexpr std::uint64_t kArrayPitch = std::uint64_t{1} << 36;

  // How far they reach from `address`. Empty if they overlap or the sum overflows; the rest assume that it is not.
  std::optional<std::uint64_t> extent() const {
    std::uint64_t bytes = 0;
    if (count == 0 || (count > 1 && pitch < width) || __builtin_mul_overflow(count - 1, pitch, &bytes) ||
        __builtin_add_overflow(bytes, width, &bytes)) {
      return std::nullopt;
    }
    return bytes;
  }

  std::uint64_t bytes() const { return width * count; }
  bool contiguous() const { return count == 1 || pitch == width; }

  // Covers `size` of the wire's bytes, from `offset`, with at most three rectangles: the end of a row, whole rows, and
  // the start of a row. `visit(part, done)` is told how many of the bytes came before, and stops by returning false.
  template <typename Visit>
  bool forEachPart(std::uint64_t offset, std::uint64_t size, Visit&& visit) const {
    if (contiguous()) return size == 0 || visit(Rows{address + offset, size}, std::uint64_t{0});
    for (std::uint64_t done = 0; done < size;) {
      const std::uint64_t row = (offset + done) / width, column = (offset + done) % width, left = size - done;
      const bool whole = column == 0 && left >= width;
      const Rows part{address + row * pitch + column, std::min(width - column, left), whole ? left / width : 1, pitch};
      if (!visit(part, done)) return false;
      done += part.bytes();
    }
    return true;
  }

  // For rows in this process's memory: `copy(inRow, done, length)` for each stretch of a row.
  template <typename Copy>
  void forEachStretch(std::uint64_t offset, std::uint64_t size, Copy&& copy) const {
    forEachPart(offset, size, [&](const Rows& part, std::uint64_t done) {
      for (std::uint64_t row = 0; row < part.count; ++row) {
        copy(reinterpret_cast<void*>(part.address + row * part.pitch), done + row * part.width, part.width);
      }
      return true;
    });
  }
};

}  // namespace fargpu::wire
