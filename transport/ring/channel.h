#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "transport/base/fd.h"
#include "transport/base/mapping.h"

namespace fargpu {

// Each lane has its own connection, so that a large copy delays no small call.
enum LaneIndex : std::uint8_t { kControlLane, kBulkLane };
inline constexpr std::size_t kLaneCount = 2;

// Both ends of a link must use the same sizes: a sender's free space is the receiver's credit.
inline constexpr std::array<std::size_t, kLaneCount> kRingBytes = {2 * kMiB, 4 * kMiB};

// A queue of bytes with one writer and one reader. Positions count from the start of the session and never wrap.
// The bytes are mapped twice, back to back, so that any stretch of them is contiguous.
class Ring {
 public:
  // All accesses are sequentially consistent: a store publishes the bytes before it, and must also be ordered
  // before the load that asks whether the other side sleeps.
  struct Positions {
    alignas(64) std::atomic<std::uint64_t> written;
    alignas(64) std::atomic<std::uint64_t> released;
  };

  Ring(Positions& positions, std::byte* data, std::size_t capacity)
      : positions_(&positions), data_(data), capacity_(capacity) {}

  std::atomic<std::uint64_t>& written() const { return positions_->written; }
  std::atomic<std::uint64_t>& released() const { return positions_->released; }
  std::byte* at(std::uint64_t position) const { return data_ + (position & (capacity_ - 1)); }
  std::size_t capacity() const { return capacity_; }

  // Released space is acknowledged with the next frame, or by itself whenever it passes an eighth of the ring.
  bool needsAcknowledgement(std::uint64_t before, std::uint64_t now) const { return (before ^ now) >= capacity_ / 8; }

 private:
  Positions* positions_;
  std::byte* data_;
  std::size_t capacity_;
};

// A napping pump wakes by itself soon, so only a wait rings its bell. Only the relay's control lane naps.
enum PumpState : std::uint32_t { kPumpAwake, kPumpAsleep, kPumpNapping };

// The memory between an endpoint (a program, or a worker) and the pumps that carry its lanes over the network.
class Channel {
 public:
  static Result<Fd> createMemory();
  static Result<Channel> map(int memory);

  Ring outgoing(LaneIndex lane) const { return ring(2 * std::size_t{lane}); }
  Ring incoming(LaneIndex lane) const { return ring(2 * std::size_t{lane} + 1); }
  std::atomic<std::uint32_t>& pumpAsleep(LaneIndex lane) const { return shared().pumpAsleep[lane].value; }

  // An endpoint and a pump on one processor take turns by sleeping. Yielding would do only within one control group:
  // across two, as between a container and the relay, the scheduler lets the one who polls use up an equal share first.
  enum Neighbour : std::uint32_t { kElsewhere, kRunning, kWaiting, kPolling };
  void notePumpsProcessor() const;
  bool sharesPumpsProcessor() const;
  Neighbour neighbour() const { return static_cast<Neighbour>(shared().neighbour.value.load()); }
  void setNeighbour(Neighbour state) const { shared().neighbour.set(state); }

  // Where processors are short, those two are better off sharing one than either is with a stranger, since each mostly
  // waits for the other. The scheduler sees only threads that poll, and cannot know that. So the pump moves over.
  void noteEndpointsProcessor() const;
  void joinEndpointIfCrowded() const;

  // Sleeps until wakeEndpoint(), unless `ready` already holds. Returns false after `timeout`.
  template <typename Ready>
  bool sleepUnless(Ready&& ready, Clock::duration timeout) const {
    const Sleeper sleeper(shared());
    return ready() || sleeper.sleep(timeout);
  }
  void wakeEndpoint() const;

  // Ends the session. The first reason stands.
  void fail(std::string_view reason) const;
  bool failed() const { return shared().state.load() == kFailed; }
  std::string failure() const;

  // What the relay has to say about the link, for the program's standard error. Only the latest is kept.
  void tell(std::string_view news) const;
  std::string takeNews() const;

 private:
  enum State : std::uint32_t { kOpen, kFailing, kFailed };
  struct Flag {
    alignas(64) std::atomic<std::uint32_t> value;

    // Writes only a change, to keep the cache line shared.
    void set(std::uint32_t wanted) {
      if (value != wanted) value = wanted;
    }
  };
  using Text = std::array<char, 1024>;
  static std::string read(const Text& text) { return {text.data(), ::strnlen(text.data(), text.size())}; }
  struct Shared {
    std::array<Ring::Positions, 2 * kLaneCount> rings;
    std::array<Flag, kLaneCount> pumpAsleep;
    Flag sleepers, wakeups, pumpsProcessor, neighbour;
    alignas(64) std::atomic<State> state;
    std::atomic<bool> hasNews;
    Text reason, news;
    Flag endpointsProcessor, endpointCrowded;
  };

  class Sleeper {
   public:
    explicit Sleeper(Shared& shared) : shared_(shared) {
      ++shared.sleepers.value;
      seen_ = shared.wakeups.value;
    }
    Sleeper(const Sleeper&) = delete;
    ~Sleeper() { --shared_.sleepers.value; }
    bool sleep(Clock::duration timeout) const;

   private:
    Shared& shared_;
    std::uint32_t seen_;
  };

  explicit Channel(Mapping mapping) : mapping_(std::move(mapping)) {}
  Shared& shared() const { return *reinterpret_cast<Shared*>(mapping_.data()); }
  Ring ring(std::size_t index) const;

  Mapping mapping_;
};

}  // namespace fargpu
