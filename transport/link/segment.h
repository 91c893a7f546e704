#pragma once

#include <cstdint>

namespace fargpu {

// Where the receiver is to remember a piece of a lane, so that it need not be sent again.
enum class Shelf : std::uint32_t { kNone, kData, kModules };

// What pumps say to each other. Each stands for `size` bytes of the lane, which may be none.
struct Segment {
  enum class Kind : std::uint32_t {
    kRaw,         // The bytes follow.
    kPlaced,      // They are in the ring already, by RDMA.
    kCompressed,  // They follow as a zstd frame.
    kKnown,       // Their SHA-256 digest follows, as the receiver has said that it remembers them.

    kHeartbeat,     // Only acknowledges.
    kResume,        // First on each connection: the sender has the opposite direction up to `position`.
    kMissed,        // The kKnown at `position` could not be recalled. All from there on is to be sent again.
    kAskInventory,  // What does the receiver remember?
    kInventory,  // The first 8 bytes of some digests follow. An empty one ends the list, and names a shelf if there is
                 // any.
    kGoodbye,    // The program has gone.
  };

  std::uint64_t position = 0;      // Of the first byte.
  std::uint64_t acknowledged = 0;  // How much of the opposite direction has been consumed.
  std::uint64_t size = 0;
  Kind kind = Kind::kRaw;
  Shelf shelf = Shelf::kNone;
  std::uint64_t carried = 0;  // How many bytes follow, but for kRaw.
};
static_assert(sizeof(Segment) == 40, "no padding may reach the wire");

}  // namespace fargpu
