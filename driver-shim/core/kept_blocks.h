#pragma once

#include <functional>
#include <optional>

#include "driver-shim/core/address_space.h"

namespace fargpu::shim {

class Call;

// Device blocks that the program has freed, but the driver has not, so that allocating them again needs no round trip.
// Only sizes that it has asked for again after a free are kept. They go back when they lie unused, when the driver runs
// out of memory, and before any call that could tell.
class KeptBlocks {
 public:
  struct Kept {
    Id owner = 0;  // Its pool, or else its context.
    std::uint64_t address = 0, size = 0;
    Ref<Context> context;
    Ref<Stream> stream;  // That it was freed in, if it is from a pool.
    Clock::time_point since;
  };
  using Choice = std::function<bool(const Kept&)>;

  // One that `stream` may use at once. Null stands for a plain allocation.
  std::optional<std::uint64_t> take(Call& call, Id owner, std::uint64_t size, const Stream* stream);

  // Notes a free, and says whether the block should be kept.
  bool wants(Call& call, const AddressSpace::Range& block, const Context& context);
  void keep(Call& call, Kept block);

  // The driver's plain free waits for the context's work, so plain blocks of a busy context stay.
  void release(Call& call, const Choice& chosen) { release(call, chosen, Urgency::kSoon); }
  void releaseAll(Call& call);

  // Gives back everything, though that takes waiting. Returns whether there may now be more memory.
  bool relieve(Call& call);

  // From the service thread, for as long as watched() holds.
  void sweep(Call& call);
  bool watched() const { return watched_; }

  void forgetContext(Id context);
  std::uint64_t plainBytesOn(CUdevice device) const;

 private:
  enum class Urgency : std::uint8_t { kLater, kSoon, kNow };
  struct Shelf {
    bool askedAgain = false;
    std::vector<Kept> blocks;
  };

  void release(Call& call, const Choice& chosen, Urgency urgency);
  Kept remove(Shelf& shelf, std::vector<Kept>::iterator block);

  std::map<std::pair<Id, std::uint64_t>, Shelf> shelves_;  // By owner and size, from the first free.
  std::map<Id, std::uint64_t> bytes_;                      // By owner, while not 0.
  std::size_t pruneAt_ = 0;
  bool everKept_ = false;
  bool watched_ = false;
  Clock::time_point lastKept_, nextSweep_;
};

}  // namespace fargpu::shim
