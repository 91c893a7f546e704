// A pump, between a peer that sends any segments and a program that writes anything into its rings. The first byte
// sets its options, and then each step is a letter and its operands.

#include "transport/link/pump.h"

#include <linux/tcp.h>
#include <sys/socket.h>

#include "tests/fuzz/target.h"
#include "transport/base/local_socket.h"

// The connection is a socket pair. This makes it look far away, so that the pump compresses and remembers.
extern "C" int __wrap_getsockopt(int, int, int, void* value, socklen_t* size) {
  if (*size == sizeof(tcp_info)) static_cast<tcp_info*>(value)->tcpi_min_rtt = 200;
  return 0;
}

namespace fargpu::fuzz {
namespace {

using Kind = Segment::Kind;
enum Option : std::uint8_t { kSendsChunks = 1, kHasShelves = 2, kPlaces = 4 };

constexpr std::uint32_t kChunkOfZeroes = 16 * kKiB;

class PlacingCarrier : public Carrier {
 public:
  explicit PlacingCarrier(int socket) : plain_(plainCarrier(socket)) {}
  Result<bool> advance(Buffer& outgoing, Buffer& incoming) override { return plain_->advance(outgoing, incoming); }
  bool sleep(Buffer&, Buffer&, int, std::optional<Clock::duration>) override { return true; }
  bool places() const override { return true; }
  Result<std::size_t> place(std::uint64_t, std::size_t size) override {
    insist(size <= kRingBytes[kControlLane], "no more than a ring is placed");
    return size;
  }

 private:
  std::unique_ptr<Carrier> plain_;
};

const Channel& emptiedChannel() {
  static const Channel channel = std::move(*Channel::map(Channel::createMemory()->get()));
  for (const Ring& ring : {channel.outgoing(kControlLane), channel.incoming(kControlLane)}) {
    std::memset(ring.at(0), 0, std::min(ring.written().exchange(0), ring.capacity()));
    ring.released() = 0;
  }
  return channel;
}

Fd newStore() { return Fd(::dup(ContentStore::prepare(Fd(::memfd_create("store", 0)), 256 * kKiB, {})->file())); }

class Lane {
 public:
  explicit Lane(std::uint8_t options)
      : options_(options),
        store_((options & kHasShelves) != 0 ? newStore() : Fd()),
        shelves_(Fd(::dup(store_.get())), Fd()),
        pump_(channel_, kControlLane, Fd(),
              {.sendsChunks = (options & kSendsChunks) != 0, .shelves = store_ ? &shelves_ : nullptr}) {
    reconnect();
  }

  // False once the pump has ended the session.
  bool perform(std::string_view& input) {
    switch (take<char>(input)) {
      case 's':
        send(take(input, sizeof(Segment)));
        break;
      case 'b':
        send(take(input, take<std::uint16_t>(input)));
        break;
      case 'z':
        send(std::string(take<std::uint16_t>(input), '\0'));
        break;
      case 'c':
        writeChunk(take<wire::Chunk>(input));
        break;
      case 'w':
        outgoing_.written() = take<std::uint64_t>(input);
        break;
      case 'r':
        incoming_.released() = take<std::uint64_t>(input);
        break;
      case 'd': {  // Another worker of the invite damages the store.
        const auto offset = take<std::uint16_t>(input);
        const auto word = take<std::uint64_t>(input);
        std::ignore = ::pwrite(store_.get(), &word, sizeof word, offset);
        break;
      }
      default:
        reconnect();
    }
    return settle();
  }

 private:
  void reconnect() {
    std::array<int, 2> pair{};
    insist(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) == 0, "sockets can be made");
    peer_ = Fd(pair[0]);
    auto stream = std::make_unique<Stream>(Fd(pair[1]));
    if ((options_ & kPlaces) != 0) stream->startPumping(true, std::make_unique<PlacingCarrier>(pair[1]));
    pump_.connect(std::move(stream));
  }

  void send(std::string_view bytes) const { ::send(peer_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  void writeChunk(const wire::Chunk& chunk) const {
    copyBytes(outgoing_.at(outgoing_.written()), bytesOf(chunk));
    outgoing_.written() += chunk.frameBytes();
  }

  // A sanitizer cannot see into the rings, so their bounds are checked here.
  bool settle() {
    static std::array<char, 256 * kKiB> discarded;
    auto restingAt = Clock::time_point::max();
    for (int steps = 0;; ++steps) {
      const auto began = Clock::now();
      insist(steps < 10000, "the pump comes to rest");
      const std::uint64_t before = incoming_.written();
      mostWritten_ = std::max(mostWritten_, outgoing_.written().load());
      mostReleased_ = std::max(mostReleased_, std::min(incoming_.released().load(), before));
      const Result<bool> moved = pump_.step();
      insist(incoming_.written() >= before, "what has arrived stays");
      insist(incoming_.written() <=
                 std::max(mostReleased_, std::min(incoming_.released().load(), incoming_.written().load())) +
                     incoming_.capacity(),
             "unread bytes are not overwritten");
      insist(outgoing_.released() <= mostWritten_, "only what was written is released");
      if (!moved) return pump_.resumable();
      if (::recv(peer_.get(), discarded.data(), discarded.size(), 0) > 0 || *moved) {
        restingAt = Clock::time_point::max();
      } else if (began > restingAt) {
        return true;
      } else {
        restingAt = std::min(restingAt, Clock::now() + std::chrono::microseconds(2));  // It may be gathering.
      }
    }
  }

  const std::uint8_t options_;
  const Channel& channel_ = emptiedChannel();
  const Ring outgoing_ = channel_.outgoing(kControlLane), incoming_ = channel_.incoming(kControlLane);
  Fd store_, peer_;
  Shelves shelves_;
  Pump pump_;
  std::uint64_t mostWritten_ = 0, mostReleased_ = 0;
};

template <typename T>
std::string stepOf(char letter, const T& operand) {
  std::string text(1, letter);
  append(text, operand);
  return text;
}

std::string segmentOf(Segment segment, Bytes following = {}) {
  if (segment.kind != Kind::kRaw) segment.carried = following.size();
  if (following.empty()) return stepOf('s', segment);
  return stepOf('s', segment) + stepOf('b', static_cast<std::uint16_t>(following.size())) +
         std::string(reinterpret_cast<const char*>(following.data()), following.size());
}

}  // namespace

bool feed(std::string_view input) {
  Lane lane(take<std::uint8_t>(input));
  for (int steps = 0; !input.empty() && steps < 200; ++steps) {
    if (!lane.perform(input)) return false;
  }
  return true;
}

std::vector<std::string> seeds() {
  const std::vector<std::byte> zeroes(sizeof(wire::Chunk) + kChunkOfZeroes);
  const std::uint64_t size = zeroes.size(), ring = kRingBytes[kControlLane];
  std::vector<std::byte> packed(256);
  packed.resize(::ZSTD_compress(packed.data(), packed.size(), zeroes.data(), size, 1));
  const Digest digest = sha256(zeroes), unknown{};
  const std::string chunk = stepOf('c', wire::Chunk{kChunkOfZeroes});
  const auto with = [](std::uint8_t options) { return std::string(1, static_cast<char>(options)); };
  return {
      with(0) + segmentOf({.size = 8}, bytesOf(size)) + stepOf('r', std::uint64_t{8}) +
          stepOf('w', std::uint64_t{100}) + "n" +
          segmentOf({.position = 50, .acknowledged = 20, .kind = Kind::kResume}) +
          segmentOf({.position = 8, .acknowledged = 100, .size = 5000}) + stepOf('z', std::uint16_t{5000}),
      with(kHasShelves) + segmentOf({.size = size, .kind = Kind::kCompressed, .shelf = Shelf::kData}, packed) +
          segmentOf({.position = size, .size = size, .kind = Kind::kKnown}, digest) +
          segmentOf({.position = 2 * size, .size = size, .kind = Kind::kKnown}, unknown) +
          segmentOf({.position = 3 * size, .size = 8}, bytesOf(size)) +
          segmentOf({.position = 2 * size, .size = 8}, bytesOf(size)) + stepOf('d', std::array<char, 10>{}) +
          segmentOf({.kind = Kind::kAskInventory}),
      with(kSendsChunks) + chunk + segmentOf({.kind = Kind::kInventory}, bytesOf(size)) +
          segmentOf({.kind = Kind::kInventory, .shelf = Shelf::kData}) + chunk + chunk +
          segmentOf({.position = size, .kind = Kind::kMissed}) +
          segmentOf({.acknowledged = size, .kind = Kind::kHeartbeat}),
      with(kPlaces) + segmentOf({.size = ring, .kind = Kind::kPlaced}) + stepOf('r', ring) +
          segmentOf({.position = ring, .size = 8, .kind = Kind::kPlaced}) + stepOf('w', ring),
  };
}

}  // namespace fargpu::fuzz
