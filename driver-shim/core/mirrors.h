#pragma once

#include "driver-shim/core/address_space.h"
#include "driver-shim/core/written_pages.h"
#include "transport/base/mapping.h"
#include "transport/wire/messages.h"

namespace fargpu::shim {

class Call;

// Host memory of the program that the worker has a copy of, at `device`.
struct Mirror {
  using Kind = wire::Mirror::Kind;

  Kind kind{};
  std::uint64_t host = 0;
  std::uint64_t device = 0;
  std::uint64_t size = 0;
  Id context = 0;
  Id module = 0;
  bool pageable = false;  // Only graphs use it, for copies, and it goes with the last of them.

  bool overlapsAnother = false;    // Of a pageable one.
  bool watched = false;            // The kernel knows which of its pages have been written.
  std::uint64_t changedBytes = 0;  // By either side, since it was last compared.
  unsigned restlessFor = 0;        // Comparisons for which its written pages stay so.
  bool readOnly = false;
  std::size_t writers = 0;  // Held copies into it. Pageable memory may be put to other uses when there are none.

  std::unique_ptr<Mapping> twin;
  std::uint32_t standingHold = 0;  // On the first `standingBytes`, which any kernel may use.
  std::uint64_t standingBytes = 0;

  // Small managed blocks share a mirror.
  RangeAllocator space;
  std::size_t blocks = 0;
};

// Keeps the host memory that device work can reach alike at both ends. Memory is compared with its twin before work is
// sent, and only while something holds it: a kernel might reach it, or a copy that uses it has yet to finish.
class Mirrors {
 public:
  // Returns the one already there, if any.
  CuResult<Ref<Mirror>> create(Call& call, Mirror wanted);
  Ref<Mirror> find(std::uint64_t deviceAddress) const;
  std::vector<Ref<Mirror>> ownedBy(Id owner) const;

  // Once no work can be using it.
  CUresult drop(Call& call, const Ref<Mirror>& mirror);
  void dropUnusedPageable(Call& call);

  // Compares only its written pages from now on, if the kernel can tell them. A held span must not grow within a page.
  void watchPages(Mirror& mirror) { mirror.watched = writtenPages_.watch({mirror.host, mirror.size}); }

  // Lets kernels use its first `size` bytes from now on.
  CUresult stand(Call& call, const Ref<Mirror>& mirror, std::uint64_t size);

  // Does so for each pinned block whose address is among the aligned words of `bytes`, which are bound for the device.
  CUresult expose(Call& call, Bytes bytes);

  // For a copy that the worker is to make by itself, to or from these bytes of any host memory.
  CuResult<Effect> reach(Call& call, wire::Span host, bool writes);

  // Runs `send`, which queues work with these effects, and holds their memory until the stream has done that work. If
  // the stream is capturing, its graph gets the effects instead.
  CUresult during(Call& call, const Ref<Stream>& stream, std::vector<Effect> effects,
                  const std::function<CUresult()>& send);

  // Before a request whose work may read what the program has written. Unless there is little to compare, requests are
  // held back for a moment, so that one comparison serves many.
  CUresult beforeWork(Call& call) { return held_.empty() ? CUDA_SUCCESS : scheduleScan(call); }
  CUresult flush(Call& call);
  CUresult sendChangesNow(Call& call);

  // For programs and kernels that poll each other. Returns when it should next be called, if at all.
  std::optional<Clock::duration> tick(Call& call);

  // False if the program and a kernel have both changed a byte of managed memory, as system-wide atomics do.
  bool patched(Bytes patch);
  void holdEnded(std::uint32_t id);

  bool waitsForHost() const { return gates_ > 0; }

 private:
  enum class Due : std::uint8_t { kNothing, kPinned, kAll };

  CuResult<std::uint32_t> hold(Call& call, std::vector<Effect> effects);
  void account(const Effect& effect, bool held);
  CUresult endHold(Call& call, std::uint32_t id, const Ref<Stream>& after);
  CuResult<Ref<Mirror>> mirrorBlock(Call& call, std::uint64_t deviceAddress);
  CUresult exposeBlock(Call& call, std::uint64_t deviceAddress);
  CUresult keepApart(Call& call, const std::vector<Effect>& effects);
  CUresult scheduleScan(Call& call);
  CUresult sendChanges(Call& call, Due due);

  RangeMap<Ref<Mirror>> all_;                             // By device address.
  std::multimap<std::uint64_t, std::uint64_t> pageable_;  // Host address to device address.
  std::uint64_t longestPageable_ = 0;                     // Bounds how far back an overlap can start.
  WrittenPages writtenPages_;
  std::map<std::uint32_t, std::vector<Effect>> holds_;
  wire::HeldSpans held_;
  std::uint32_t lastHold_ = 0;
  std::size_t gates_ = 0;        // Held effects that wait for the host.
  std::size_t pinnedSpans_ = 0;  // Held spans that may be polled.
  std::uint64_t heldBytes_ = 0;

  std::vector<wire::Span> comparing_;  // A copy of the held spans, since sending may release the lock.
  Due due_ = Due::kNothing;
  bool flushing_ = false;
  unsigned awaitingFlush_ = 0;
  bool exchanging_ = false;
  bool active_ = false;  // Whether there was work or a patch since the last tick.
  Clock::time_point lastActive_, nextScan_;
};

}  // namespace fargpu::shim
