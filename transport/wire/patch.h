#pragma once

#include <compare>
#include <functional>
#include <map>
#include <vector>

#include "transport/wire/frame.h"

// Keeps two copies of memory alike with no help from page faults. Each side has a twin: the bytes as last exchanged.
// It sends those that differ from its twin, and no others, so the two sides may write neighbouring bytes at once.
namespace fargpu::wire {

// When memory is compared only in case it is being polled: the pause, as a multiple of the time that it took.
inline constexpr int kTimeBetweenScans = 20;

// Bytes of one mirror, by the address that the device knows them by.
struct Span {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  auto operator<=>(const Span&) const = default;
};

// A patch is a row of these. On the wire each is a header, its bytes, then any mask, each padded to 8.
struct Run {
  std::uint64_t address = 0;
  Bytes bytes;
  Bytes mask;  // A bit for each byte that changed. Empty if all did.

  // `live` memory may be in use: no other byte is written, and an aligned word changes all at once.
  void applyTo(std::byte* memory, bool live) const;

  // Whether it writes a byte in which `memory` differs from its twin, so that both sides have changed that byte.
  bool collides(const std::byte* memory, const std::byte* twin) const;
};

// Takes the first run off `patch`. Throws if it is malformed.
Run takeRun(Bytes& patch);

class PatchWriter {
 public:
  // Gets each patch, of up to kMaxInlinePayload bytes. Returns whether the memory may still be read.
  using Send = std::function<bool(Bytes)>;
  explicit PatchWriter(Send send) : send_(std::move(send)) {}

  // Adds what differs between `live` and `twin`, and brings the twin up to date.
  void addChanges(Span span, const std::byte* live, std::byte* twin);

  // Calls `scan(span)` for each of `spans`, which are sorted by size, and sends all that they add. A small span may
  // hold a flag that vouches for data in a larger one, so it is read before those and sent after them.
  void exchange(std::span<const Span> spans, const std::function<void(Span)>& scan,
                const std::function<void()>& beforeSmall = nullptr);

 private:
  bool addLine(std::uint64_t address, const std::byte* live, std::byte* twin, std::size_t size);
  void endRun();
  bool flush();

  Send send_;
  std::vector<std::byte> patch_;
  std::vector<std::uint64_t> masks_;  // Of the open run, which has one for each line.
  std::size_t runStart_ = 0;
  Span run_;
  bool partial_ = false;
  bool deferring_ = false;
  std::vector<std::vector<std::byte>> deferred_;
};

// The spans that are being kept alike. Each is held for as long as something may use it on the device.
class HeldSpans {
 public:
  void add(Span span);
  void remove(Span span);
  bool empty() const { return counts_.empty(); }

  // With overlaps merged, and the smallest first.
  const std::vector<Span>& merged();

 private:
  std::map<Span, std::size_t> counts_;
  std::vector<Span> merged_;  // Empty when it is out of date.
};

}  // namespace fargpu::wire
