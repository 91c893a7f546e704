#pragma once

#include <array>
#include <cstdint>

#include "transport/base/bytes.h"
#include "transport/ring/channel.h"

// What a program and its worker write into the lanes. Every part of a frame is padded to 8 bytes.
namespace fargpu::wire {

// Names a context, stream, event or any other object; 0 is none.
using Id = std::uint32_t;
inline constexpr Id kFirstWorkerId = 0x8000'0000;  // The client chooses those below.
inline constexpr Id kNoSuchId = UINT32_MAX;        // Stands for a handle that is not one of ours.

// A payload up to this size follows its request. A larger one goes by the bulk lane.
inline constexpr std::size_t kMaxInlinePayload = 64 * kKiB;
inline constexpr std::size_t kMaxPayload = kGiB;
inline constexpr std::size_t kMaxBody = 192 * kKiB;
inline constexpr std::size_t kChunkBytes = 256 * kKiB;  // Bulk bytes are handed on in pieces of this size.

constexpr LaneIndex laneFor(std::size_t payloadBytes) {
  return payloadBytes > kMaxInlinePayload ? kBulkLane : kControlLane;
}
constexpr std::size_t padded(std::size_t size) { return roundUp(size, 8); }

// Program to worker, on the control lane: this, a Cap'n Proto body, then any inline payload.
// Requests run in the order sent, but one that is stalled in the driver holds back only those that depend on it.
struct RequestHeader {
  enum Flags : std::uint16_t {
    kWaited = 1,      // Its thread waits for a reply, so whatever is sent later is concurrent with it and may pass...
    kKeepsOrder = 2,  // ...unless this is set.
    kObserves = 4,    // The reply shows that work is done, so that work's downloads and output go first.
    kShared = 8,      // Other threads of the program are making calls.
    kBarrier = 16,    // Passes nothing in its context and, unless it is waited for, nothing at all passes it.
    kBlockingStream = 32,  // `stream` is the legacy stream (0), or is ordered with it.
    kChangesEvent = 64,    // Those that only read an event may pass each other.
    kEveryContext = 128,   // Widens kBarrier.
    kUrgent = 256,         // Passes all but its own kind, as stalled work may be waiting for it. Nothing passes it.
  };

  std::uint16_t call = 0;  // An id of the API table, or a Message.
  std::uint16_t flags = 0;
  std::uint32_t ticket = 0;
  Id context = 0;
  Id stream = 0;
  std::uint32_t bodyBytes = 0;
  std::uint32_t payloadBytes = 0;
  std::array<Id, 2> events{};

  bool has(Flags flag) const { return (flags & flag) != 0; }
  std::size_t inlineBytes() const { return laneFor(payloadBytes) == kControlLane ? payloadBytes : 0; }
  std::size_t frameBytes() const { return sizeof *this + bodyBytes + padded(inlineBytes()); }
};
inline constexpr std::size_t kMaxRequestBytes = sizeof(RequestHeader) + kMaxBody + kMaxInlinePayload;

// Program to worker, on the bulk lane: this, then `size` bytes of a payload, committed together. A payload is cut every
// kChunkBytes from its own start, so the same data always gives the same chunks.
struct Chunk {
  enum Flags : std::uint32_t { kModuleImage = 1 };

  std::uint32_t size = 0;  // From 1 to kChunkBytes.
  std::uint32_t flags = 0;

  std::size_t frameBytes() const { return sizeof *this + padded(size); }
};

// Worker to program: this, then a body.
struct NoticeHeader {
  enum class Kind : std::uint16_t {
    kReply,      // To `ticket`, with a Cap'n Proto body.
    kFailure,    // Of a queued request.
    kData,       // The next bytes of the download `ticket`. The one kind that the bulk lane carries too.
    kOutput,     // What device code printed, for the descriptor `result`.
    kCompleted,  // An array of Completion.
    kFarewell,   // Why the worker is ending the session.
    kCongested,  // While `result` is not 0, the program is to wait for the reply to every request.
    kReplyPart,  // The start of a reply's body, if that is too long for one notice.
    kPatch,      // Bytes that the device changed in mirrored memory.
    kHoldEnded,  // The work behind the hold `ticket` is done, and its patches have been sent.
    kCallback,   // The callback `ticket` is to run, with the status `result`: a gate's number, then its argument.
  };

  Kind kind = Kind::kReply;
  std::uint16_t call = 0;
  std::int32_t result = 0;
  std::uint32_t ticket = 0;
  Id context = 0;
  Id stream = 0;
  std::uint32_t bodyBytes = 0;
  std::uint64_t bulkPosition = 0;  // Not to be acted on until the bulk lane has been read this far.

  std::size_t frameBytes() const { return sizeof *this + padded(bodyBytes); }
};
inline constexpr std::size_t kMaxNoticeBody = kChunkBytes;
inline constexpr std::size_t kMaxReplyBytes = 512 * kMiB;

struct Completion {
  Id event = 0;
  std::uint32_t ticket = 0;  // Of the request that recorded it.
  float milliseconds = -1;   // Since the event that the request named, or negative if that is not known.
};

static_assert(sizeof(RequestHeader) == 32 && sizeof(NoticeHeader) == 32 && sizeof(Chunk) == 8);

}  // namespace fargpu::wire
