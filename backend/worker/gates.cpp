#include "backend/worker/gates.h"

namespace fargpu::worker {
namespace {

constexpr std::size_t kMaxCallbackArgument = 32 * kKiB;

// The driver passes a callback one word, which the id takes. A worker has one session.
constinit Gates* theGates = nullptr;

std::uint32_t idIn(void* callback) { return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(callback)); }

}  // namespace

Gates::Gates(Endpoint& endpoint) : endpoint_(endpoint) { theGates = this; }

// With `mutex_` held.
void Gates::announce(void* callback, int status, std::uint64_t gate, Bytes argument) {
  Due& due = due_.emplace_back(Due{idIn(callback), status, std::vector<std::byte>(sizeof gate + argument.size())});
  copyBytes(due.body.data(), bytesOf(gate));
  copyBytes(due.body.data() + sizeof gate, argument);
  anyDue_ = true;
  endpoint_[kControlLane].ringBell();
}

void Gates::holdWithStatus(CUstream, CUresult status, void* callback) noexcept {
  Gates& self = *theGates;
  std::unique_lock lock(self.mutex_);
  const std::uint64_t gate = ++self.lastGate_;
  const auto upload = self.uploads_.extract(idIn(callback));
  self.closed_[gate] = upload ? upload.mapped() : MutableBytes{};
  self.announce(callback, status, gate, {});
  self.opened_.wait(lock, [&] { return !self.closed_.contains(gate); });
}

void Gates::tell(void* callback, int status, Bytes argument) noexcept {
  const std::lock_guard lock(theGates->mutex_);
  theGates->announce(callback, status, 0, argument.first(std::min(argument.size(), kMaxCallbackArgument)));
}

void Gates::expectUpload(std::uint32_t callback, MutableBytes buffer) {
  const std::lock_guard lock(mutex_);
  if (buffer.empty()) {
    uploads_.erase(callback);
  } else {
    uploads_[callback] = buffer;
  }
}

CUresult Gates::resume(std::uint64_t gate, std::size_t offset, Bytes bytes, bool more) {
  const std::lock_guard lock(mutex_);
  const auto found = closed_.find(gate);
  if (found == closed_.end() || offset > found->second.size() || bytes.size() > found->second.size() - offset)
    return CUDA_ERROR_INVALID_VALUE;
  copyBytes(found->second.data() + offset, bytes);
  if (more) return CUDA_SUCCESS;
  closed_.erase(found);
  opened_.notify_all();
  return CUDA_SUCCESS;
}

std::vector<Gates::Due> Gates::takeDue() {
  if (!anyDue_) return {};
  const std::lock_guard lock(mutex_);
  anyDue_ = false;
  return std::exchange(due_, {});
}

}  // namespace fargpu::worker
