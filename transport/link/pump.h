#pragma once

#include <deque>
#include <mutex>

#include "transport/cache/shelves.h"
#include "transport/link/packer.h"
#include "transport/link/stream.h"
#include "transport/link/tcp.h"
#include "transport/ring/channel.h"

namespace fargpu {

// Carries one lane: what is written to our outgoing ring appears in the peer's incoming ring, and the other way round.
//
// Outgoing bytes are released only when the peer's endpoint has consumed them. So the peer always has room for what
// we send, a pump never stops reading, and the ring still holds whatever a new connection has to repeat.
// The pump keeps its own positions, and checks the two that the endpoint writes.
class Pump {
 public:
  using Segment = fargpu::Segment;

  struct Options {
    Clock::duration lease = kDefaultLease;
    std::optional<Clock::duration>
        leaseAfterClose;         // If the peer closed the connection, as its kernel does when it dies.
    bool sendsChunks = false;    // The relay's bulk lane...
    Shelves* shelves = nullptr;  // ...and the worker's.
  };

  // Why step(), sleep() or run() failed. After the first two, connect() carries on where the lane stopped.
  enum class Break : std::uint8_t { kCut, kClosedByPeer, kLeaseOver, kEndpointGone, kGoodbye, kMalformed };

  Pump(const Channel& channel, LaneIndex lane, Fd bell, const Options& options);
  Pump(const Channel& channel, LaneIndex lane, Fd bell, std::unique_ptr<Stream> stream)
      : Pump(channel, lane, std::move(bell), Options{}) {
    connect(std::move(stream));
  }

  // From any thread, which must then ring the bell. The next step() replaces the connection, if there is one.
  void connect(std::unique_ptr<Stream> stream);

  // Does what can be done without waiting. Returns whether anything moved.
  Result<bool> step();

  // Waits until step() may have something to do. Fails when the endpoint has gone, or the lease is over.
  Status sleep(std::optional<Clock::duration> timeout, PumpState state = kPumpAsleep);

  // Steps until something breaks, and says what.
  Error run();

  // Tells the peer, if that can be done within a moment.
  void sayGoodbye();

  Break lastBreak() const { return break_; }
  bool resumable() const { return break_ <= Break::kClosedByPeer; }
  Clock::time_point leaseEnd() const { return leaseEnd_; }
  bool hasOutput() const { return outgoing_.written() != sent_; }

  // Whether another step() at once may well move more. Otherwise it is somebody else's turn.
  bool inTheMiddle() const {
    return connected() && (hasOutput() || !connection_.stream->flushed() || !connection_.unread.empty());
  }

 private:
  static constexpr std::size_t kMaxRemarks = 256;  // The longest inventory, and then some.

  // All that starts afresh with each connection.
  struct Connection {
    std::unique_ptr<Stream> stream;
    std::optional<Pace> pace;
    std::deque<std::pair<Segment, std::vector<std::byte>>> remarks;  // To send ahead of the lane's bytes.
    std::optional<Clock::time_point> gatherUntil;
    bool awaitsResume = false;
    bool awaitsRepeat = false;  // Until what we missed comes again, all that was sent after it is passed over.
    bool gaveInventory = false;

    Segment arriving;
    std::size_t headerBytes = 0;  // How much of `arriving` has been read.
    MutableBytes unread;          // Of what follows it.
  };

  bool connected() const { return connection_.stream != nullptr; }
  void takeConnection();

  Result<bool> send();
  bool gathering(std::size_t pending);
  Result<bool> sendPiece(std::uint64_t written);
  Status write(Segment segment, Bytes following);
  void remark(const Segment& segment, Bytes following = {});

  Result<bool> receive();
  Status begin(const Segment& segment);
  Status finish(const Segment& segment);
  Status rewind(std::uint64_t position);
  void giveInventory();

  Status keepTime(bool heard);
  Error broken(Break kind, Error cause);
  Error malformed(std::string_view what) {
    return broken(Break::kMalformed, {"malformed frame: " + std::string(what)});
  }

  const Channel& channel_;
  const LaneIndex lane_;
  Ring outgoing_, incoming_;
  std::atomic<std::uint32_t>& asleep_;
  Fd bell_;
  const Options options_;
  Packer packer_;
  std::unique_ptr<ZSTD_DCtx, decltype(&::ZSTD_freeDCtx)> decompressor_{nullptr, ::ZSTD_freeDCtx};
  std::vector<std::byte> carried_;
  Connection connection_;
  Break break_ = Break::kCut;

  std::mutex offering_;  // Guards `offer_`.
  std::unique_ptr<Stream> offer_;
  std::atomic<bool> offered_ = false;

  std::uint64_t sent_ = 0, farthestSent_ = 0, released_ = 0;  // Outgoing.
  std::uint64_t received_ = 0, acknowledged_ = 0;             // Incoming.

  const Clock::duration heartbeat_;
  Clock::time_point heard_, nextHeartbeat_, leaseEnd_ = Clock::now() + kSetUpTime;
  bool spoke_ = false;
};

}  // namespace fargpu
