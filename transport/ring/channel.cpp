#include "transport/ring/channel.h"

#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>

#include "transport/ring/processor.h"

namespace fargpu {
namespace {

constexpr std::size_t kHeaderBytes = 64 * kKiB;  // The largest page size.
constexpr std::size_t kRingCount = 2 * kLaneCount;

constexpr std::size_t bytesBefore(std::size_t ring) {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < ring; ++i) bytes += kRingBytes[i / 2];
  return bytes;
}
constexpr std::size_t kFileBytes = kHeaderBytes + bytesBefore(kRingCount);
constexpr std::size_t kMappedBytes = kHeaderBytes + 2 * bytesBefore(kRingCount);

bool mapAt(std::byte* address, std::size_t size, int memory, std::size_t offset) {
  return ::mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, static_cast<off_t>(offset)) !=
         MAP_FAILED;
}

}  // namespace

Result<Fd> Channel::createMemory() { return sealedMemory("fargpu-rings", kFileBytes); }

Result<Channel> Channel::map(int memory) {
  static_assert(sizeof(Shared) <= kHeaderBytes);
  struct stat file{};
  if (::fstat(memory, &file) != 0 || file.st_size != kFileBytes) return Error{"the rings have the wrong size"};

  FARGPU_LET(mapping, Mapping::reserve(kMappedBytes));
  bool mapped = mapAt(mapping.data(), kHeaderBytes, memory, 0);
  for (std::size_t ring = 0; ring < kRingCount; ++ring) {
    const std::size_t size = kRingBytes[ring / 2], offset = kHeaderBytes + bytesBefore(ring);
    std::byte* first = mapping.data() + offset + bytesBefore(ring);
    mapped = mapped && mapAt(first, size, memory, offset) && mapAt(first + size, size, memory, offset);
  }
  if (!mapped) return Error::fromErrno("map the rings");
  ::madvise(mapping.data(), kMappedBytes, MADV_DONTFORK);  // A forked child must not write into its parent's session.
  return Channel(std::move(mapping));
}

Ring Channel::ring(std::size_t index) const {
  return {shared().rings[index], mapping_.data() + kHeaderBytes + 2 * bytesBefore(index), kRingBytes[index / 2]};
}

bool Channel::Sleeper::sleep(Clock::duration timeout) const {
  const timespec limit = toTimespec(timeout);
  return ::syscall(SYS_futex, &shared_.wakeups.value, FUTEX_WAIT, seen_, &limit) == 0 || errno == EAGAIN;
}

void Channel::notePumpsProcessor() const { shared().pumpsProcessor.set(thisProcessor()); }

bool Channel::sharesPumpsProcessor() const { return shared().pumpsProcessor.value == thisProcessor(); }

void Channel::noteEndpointsProcessor() const {
  shared().endpointsProcessor.set(thisProcessor());
  if (!sharesPumpsProcessor() && processorIsCrowded()) shared().endpointCrowded.set(1);
}

void Channel::joinEndpointIfCrowded() const {
  const std::uint32_t there = shared().endpointsProcessor.value;
  if (there != thisProcessor() && (processorIsCrowded() || shared().endpointCrowded.value != 0)) moveToProcessor(there);
  shared().endpointCrowded.set(0);
}

void Channel::wakeEndpoint() const {
  // Even with no sleeper: the pump may have taken the processor from an endpoint that was about to become one.
  if (neighbour() >= kWaiting) setNeighbour(kRunning);
  if (shared().sleepers.value == 0) return;
  ++shared().wakeups.value;
  ::syscall(SYS_futex, &shared().wakeups.value, FUTEX_WAKE, INT_MAX);
}

void Channel::fail(std::string_view reason) const {
  State expected = kOpen;
  if (!shared().state.compare_exchange_strong(expected, kFailing)) return;
  reason.copy(shared().reason.data(), shared().reason.size() - 1);
  shared().state = kFailed;
  wakeEndpoint();
}

std::string Channel::failure() const { return read(shared().reason); }

void Channel::tell(std::string_view news) const {
  shared().news = {};
  news.copy(shared().news.data(), shared().news.size() - 1);
  shared().hasNews = true;
  wakeEndpoint();
}

std::string Channel::takeNews() const {
  return shared().hasNews && shared().hasNews.exchange(false) ? read(shared().news) : "";
}

}  // namespace fargpu
