#include "backend/softgpu/device/storage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

Outcome<SharedBytes> mapPages(std::uint64_t bytes, int flags, int file, std::uint64_t offset) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  FARGPU_TRY(require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY));
  return SharedBytes(static_cast<std::byte*>(start), [bytes](std::byte* pages) { munmap(pages, bytes); });
}

}  // namespace

Outcome<SharedBytes> hostPages(std::uint64_t bytes) { return mapPages(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

Outcome<Fd> memoryFile(std::uint64_t bytes) {
  Fd file(memfd_create("fargpu-soft", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return Failure{CUDA_ERROR_OUT_OF_MEMORY, Error::fromErrno("make a file for device memory").message};
  }
  return file;
}

// Touching a mapping past the end of its file raises a signal, so a file that may shrink is refused.
Outcome<std::uint64_t> sizeOfMemoryFile(int file) {
  const int seals = fcntl(file, F_GET_SEALS);
  struct stat status{};
  FARGPU_TRY(require(seals > 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(file, &status) == 0));
  return status.st_size;
}

Outcome<SharedBytes> mapMemoryFile(int file, std::uint64_t offset, std::uint64_t bytes) {
  FARGPU_LET(size, sizeOfMemoryFile(file));
  FARGPU_TRY(require(bytes > 0 && offset < size && bytes <= size - offset));
  const std::uint64_t lead = offset % getpagesize();
  FARGPU_LET(pages, mapPages(lead + bytes, MAP_SHARED, file, offset - lead));
  madvise(pages.get(), lead + bytes, MADV_DONTDUMP);  // A core dump would fill in every hole.
  return SharedBytes(pages, pages.get() + lead);
}

Outcome<std::unique_ptr<Arena>> Arena::create(std::uint64_t bytes) {
  FARGPU_LET(file, memoryFile(bytes));
  FARGPU_LET(all, mapMemoryFile(file.get(), 0, bytes));
  std::unique_ptr<Arena> arena(new Arena(std::move(file), all));
  arena->free_.give(0, bytes);
  return arena;
}

Outcome<SharedBytes> Arena::take(std::uint64_t bytes) {
  const std::uint64_t size = alignUp(bytes, hardware::kAllocationAlignment);
  std::unique_lock lock(mutex_);
  const std::optional<std::uint64_t> offset = size >= bytes ? free_.take(size) : std::nullopt;
  lock.unlock();
  if (!offset) return Failure{CUDA_ERROR_OUT_OF_MEMORY};
  return SharedBytes(all_.get() + *offset, [this, size](std::byte* piece) { giveBack(offsetOf(piece), size); });
}

void Arena::giveBack(std::uint64_t offset, std::uint64_t bytes) {
  constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  if (fallocate(file_.get(), kPunch, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    std::memset(all_.get() + offset, 0, bytes);
  }
  const std::lock_guard lock(mutex_);
  free_.give(offset, bytes);
}

std::span<std::byte> MemoryView::runAt(std::uint64_t offset, std::uint64_t most) const {
  const Piece& piece = *std::ranges::upper_bound(pieces_, offset, {}, &Piece::end);
  return {piece.data.get() + (offset - piece.start), std::min(most, piece.end - offset)};
}

void MemoryView::copyTo(std::uint64_t offset, const MemoryView& target, std::uint64_t targetOffset,
                        std::uint64_t bytes) const {
  for (std::uint64_t done = 0; done < bytes;) {
    const std::span<std::byte> from = runAt(offset + done, bytes - done);
    const std::span<std::byte> to = target.runAt(targetOffset + done, from.size());
    std::memmove(to.data(), from.data(), to.size());
    done += to.size();
  }
}

MemoryView MemoryView::snapshot() const {
  MemoryView copy(SharedBytes(new std::byte[size()], std::default_delete<std::byte[]>()), size());
  copyTo(0, copy, 0, size());
  return copy;
}

}  // namespace fargpu::soft
