#include "transport/wire/patch.h"

#include <atomic>

#include "transport/wire/codec.h"

namespace fargpu::wire {
namespace {

constexpr std::size_t kLineBytes = 64;
constexpr std::size_t kSkipBytes = 4 * kKiB;
constexpr std::size_t kSmallSpanBytes = 64 * kKiB;
constexpr std::uint64_t kLowBits = 0x0101'0101'0101'0101, kHighBits = kLowBits << 7;

struct RunHeader {
  std::uint64_t address;
  std::uint32_t size;
  std::uint32_t masked;
};

// A bit for each byte that is not zero.
std::uint64_t nonZeroBytes(std::uint64_t word) {
  const std::uint64_t flags = (((word & ~kHighBits) + ~kHighBits) | word) & kHighBits;
  return (flags >> 7) * 0x0102'0408'1020'4080 >> 56;
}

// The reverse: 0xff in each byte whose bit is set.
std::uint64_t bytesOfBits(unsigned bits) {
  const std::uint64_t spread = bits * kLowBits & 0x8040'2010'0804'0201;
  return ((spread + ~kHighBits) & kHighBits) / 0x80 * 0xff;
}

// Stores the bytes of the word at `from` whose bits are set.
template <typename Word>
void mergeWord(std::byte* to, const std::byte* from, unsigned bits, bool live) {
  if (bits == 0) return;
  const std::atomic_ref word(*reinterpret_cast<Word*>(to));
  const auto taken = static_cast<Word>(bytesOfBits(bits)), kept = static_cast<Word>(~taken);
  const Word value = loadAt<Word>(from) & taken;
  if (kept == 0) return word.store(value, std::memory_order_release);
  Word old = word.load(std::memory_order_relaxed);
  if (!live) return word.store((old & kept) | value, std::memory_order_relaxed);
  while (!word.compare_exchange_weak(old, (old & kept) | value)) {
  }
}

}  // namespace

void Run::applyTo(std::byte* memory, bool live) const {
  if (mask.empty() && !live) return copyBytes(memory, bytes);
  for (std::size_t done = 0; done < bytes.size();) {
    const auto fits = [&](std::size_t size) {
      return reinterpret_cast<std::uintptr_t>(memory + done) % size == 0 && size <= bytes.size() - done;
    };
    const std::size_t count = fits(8) ? 8 : fits(4) ? 4 : 1;
    unsigned bits = (1U << count) - 1;
    if (!mask.empty()) {
      bits &=
          (std::to_integer<unsigned>(mask[done / 8]) | std::to_integer<unsigned>(mask[(done + count - 1) / 8]) << 8) >>
          done % 8;
    }
    if (count == 8) mergeWord<std::uint64_t>(memory + done, &bytes[done], bits, live);
    if (count == 4) mergeWord<std::uint32_t>(memory + done, &bytes[done], bits, live);
    if (count == 1) mergeWord<std::uint8_t>(memory + done, &bytes[done], bits, live);
    done += count;
  }
}

bool Run::collides(const std::byte* memory, const std::byte* twin) const {
  if (std::memcmp(memory, twin, bytes.size()) == 0) return false;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const bool written = mask.empty() || (std::to_integer<unsigned>(mask[i / 8]) >> i % 8 & 1) != 0;
    if (written && memory[i] != twin[i]) return true;
  }
  return false;
}

Run takeRun(Bytes& patch) {
  const auto take = [&](std::size_t size) {
    if (patch.size() < padded(size)) throw Malformed("a patch is cut short");
    return std::exchange(patch, patch.subspan(padded(size))).first(size);
  };
  const auto header = loadAt<RunHeader>(take(sizeof(RunHeader)).data());
  const Bytes bytes = take(header.size);
  return {header.address, bytes, take(header.masked != 0 ? roundUp(header.size, kLineBytes) / 8 : 0)};
}

void PatchWriter::addChanges(Span span, const std::byte* live, std::byte* twin) {
  for (std::size_t start = 0; start < span.size; start += kSkipBytes) {
    const std::size_t end = std::min(start + kSkipBytes, span.size);
    if (std::memcmp(live + start, twin + start, end - start) == 0) continue;
    for (std::size_t at = start; at < end; at += kLineBytes) {
      if (!addLine(span.address + at, live + at, twin + at, std::min(kLineBytes, end - at))) return;
    }
  }
  endRun();
}

// The line is read once, since it may be changing.
bool PatchWriter::addLine(std::uint64_t address, const std::byte* live, std::byte* twin, std::size_t size) {
  const std::size_t worst = patch_.size() + sizeof(RunHeader) + kLineBytes + 8 * (masks_.size() + 1);
  if (worst > kMaxInlinePayload && !flush()) return false;

  std::array<std::uint64_t, kLineBytes / 8> now{}, before{};
  std::memcpy(now.data(), live, size);
  std::memcpy(before.data(), twin, size);
  std::uint64_t mask = 0;
  for (std::size_t i = 0; i < now.size(); ++i) mask |= nonZeroBytes(now[i] ^ before[i]) << 8 * i;
  if (mask == 0) return true;

  if (address != run_.address + run_.size) endRun();
  if (run_.size == 0) {
    run_.address = address;
    runStart_ = patch_.size();
    patch_.resize(runStart_ + sizeof(RunHeader));
  }
  const Bytes line = bytesAt(now.data(), padded(size));
  std::memcpy(twin, line.data(), size);
  patch_.insert(patch_.end(), line.begin(), line.end());
  masks_.push_back(mask);
  run_.size += size;
  partial_ |= mask != UINT64_MAX >> (kLineBytes - size);
  return true;
}

void PatchWriter::endRun() {
  if (run_.size == 0) return;
  copyBytes(&patch_[runStart_], bytesOf(RunHeader{run_.address, static_cast<std::uint32_t>(run_.size), partial_}));
  const Bytes masks = std::as_bytes(std::span(masks_));
  if (partial_) patch_.insert(patch_.end(), masks.begin(), masks.end());
  masks_.clear();
  run_ = {};
  partial_ = false;
}

bool PatchWriter::flush() {
  endRun();
  if (patch_.empty()) return true;
  if (deferring_) deferred_.push_back(patch_);
  const bool readable = deferring_ || send_(patch_);
  patch_.clear();
  return readable;
}

void PatchWriter::exchange(std::span<const Span> spans, const std::function<void(Span)>& scan,
                           const std::function<void()>& beforeSmall) {
  for (const Span span : spans) {
    deferring_ = span.size <= kSmallSpanBytes;
    scan(span);
    std::atomic_thread_fence(std::memory_order_acquire);  // Arm could otherwise read data before its flag.
    flush();
  }
  if (beforeSmall && !deferred_.empty()) beforeSmall();
  for (deferring_ = false; !deferred_.empty(); deferred_.pop_back()) send_(deferred_.back());
}

void HeldSpans::add(Span span) {
  if (counts_[span]++ == 0) merged_.clear();
}

void HeldSpans::remove(Span span) {
  const auto found = counts_.find(span);
  if (found == counts_.end() || --found->second > 0) return;
  counts_.erase(found);
  merged_.clear();
}

const std::vector<Span>& HeldSpans::merged() {
  if (!merged_.empty()) return merged_;
  for (const auto& [span, count] : counts_) {
    if (merged_.empty() || span.address >= merged_.back().address + merged_.back().size) {
      merged_.push_back(span);
    } else {
      merged_.back().size = std::max(merged_.back().size, span.address + span.size - merged_.back().address);
    }
  }
  std::stable_sort(merged_.begin(), merged_.end(), [](Span a, Span b) { return a.size < b.size; });
  return merged_;
}

}  // namespace fargpu::wire
