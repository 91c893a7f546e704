#include "transport/cache/content_store.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace fargpu {

// The file is this, a circular journal of entries, and a circular log of their bytes.
struct ContentStore::Header {
  static constexpr std::array<char, 8> kMagic = {'f', 'g', 'c', 'a', 'c', 'h', 'e', '1'};
  static constexpr std::uint64_t kBytesForEachSlot = 64 * kKiB, kMaxSlots = 1U << 20;

  std::array<char, 8> magic = kMagic;
  Digest owner{};
  std::uint64_t capacity = 0;
  std::uint64_t entries = 0, bytes = 0;  // Ever added.

  std::uint64_t slots() const { return std::min(capacity / kBytesForEachSlot + 1, kMaxSlots); }
  std::uint64_t slotAt(std::uint64_t entry) const { return sizeof(Header) + entry % slots() * sizeof(Entry); }
  std::uint64_t contentAt(std::uint64_t offset) const {
    return roundUp(sizeof(Header) + slots() * sizeof(Entry), 4 * kKiB) + offset % capacity;
  }
};

namespace {

bool readAt(int file, std::uint64_t offset, MutableBytes bytes) {
  return ::pread(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes);
}

Status writeAt(int file, std::uint64_t offset, Bytes bytes) {
  errno = ENOSPC;  // What a short write means.
  if (::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes)) return Ok{};
  return Error::fromErrno("write to the cache");
}

}  // namespace

// One that cannot be read has no capacity.
ContentStore::Header ContentStore::header() const {
  Header header;
  return readAt(file(), 0, mutableBytesOf(header)) && header.magic == Header::kMagic ? header : Header{};
}

Status ContentStore::reset(const Header& header) const {
  if (::ftruncate(file(), 0) != 0) return Error::fromErrno("empty the cache");
  return writeAt(file(), 0, bytesOf(Header{.owner = header.owner, .capacity = header.capacity}));
}

Result<ContentStore> ContentStore::prepare(Fd file, std::uint64_t capacity, const Digest& owner) {
  ContentStore store(std::move(file));
  const Header found = store.header();
  if (found.capacity != capacity || found.owner != owner)
    FARGPU_TRY(store.reset({.owner = owner, .capacity = capacity}));
  return store;
}

Digest ContentStore::owner() const { return header().owner; }

Status ContentStore::clear() const { return reset(header()); }

std::vector<ContentStore::Entry> ContentStore::entries() const {
  const Header now = header();
  std::vector<Entry> found(std::min(now.entries, now.slots()));
  if (!readAt(file(), now.slotAt(0), std::as_writable_bytes(std::span(found)))) return {};
  std::erase_if(found, [&](const Entry& each) { return each.size == 0 || now.bytes - each.offset > now.capacity; });
  std::sort(found.begin(), found.end(), [](const Entry& a, const Entry& b) { return a.offset < b.offset; });
  return found;
}

// The lock keeps two processes from taking the same room. Any other race only spoils an entry, which read() detects.
Result<ContentStore::Entry> ContentStore::add(const Digest& digest, Bytes content) const {
  struct flock whole{.l_type = F_WRLCK};
  if (::fcntl(file(), F_SETLKW, &whole) != 0) return Error::fromErrno("lock the cache");
  Header now = header();
  const Result<Entry> added = [&]() -> Result<Entry> {
    if (content.empty() || content.size() > now.capacity) return Error{"the cache is too small"};
    if (now.bytes % now.capacity + content.size() > now.capacity) now.bytes = roundUp(now.bytes, now.capacity);
    const Entry entry{digest, now.bytes, content.size()};
    FARGPU_TRY(writeAt(file(), now.contentAt(entry.offset), content));
    FARGPU_TRY(writeAt(file(), now.slotAt(now.entries++), bytesOf(entry)));
    now.bytes += content.size();
    FARGPU_TRY(writeAt(file(), 0, bytesOf(now)));
    return entry;
  }();
  whole.l_type = F_UNLCK;
  ::fcntl(file(), F_SETLK, &whole);
  return added;
}

bool ContentStore::read(const Entry& entry, MutableBytes content) const {
  const Header now = header();
  return now.capacity != 0 && entry.size == content.size() && readAt(file(), now.contentAt(entry.offset), content) &&
         sha256(content) == entry.digest;
}

std::uint64_t ContentStore::bytesOccupied() const {
  struct stat status{};
  return ::fstat(file(), &status) == 0 ? static_cast<std::uint64_t>(status.st_blocks) * 512 : 0;
}

}  // namespace fargpu
