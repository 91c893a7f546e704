#include <liburing.h>

#include <array>

#include "transport/link/carrier.h"

namespace fargpu {
namespace {

// One system call both sends and looks for input, and one both sleeps and receives. No receive stays posted while we
// poll: it would complete by interrupting this thread, which costs more than asking.
class UringCarrier final : public Carrier {
 public:
  // A worker's threads take turns at one ring, which rules out the single-issuer and cooperative modes.
  explicit UringCarrier(int socket) : socket_(socket), problem_(-::io_uring_queue_init(8, &ring_, 0)) {
    if (problem_ == 0 && (ring_.features & IORING_FEAT_EXT_ARG) == 0) {  // Before Linux 5.11.
      ::io_uring_queue_exit(&ring_);
      problem_ = ENOSYS;
    }
  }
  UringCarrier(const UringCarrier&) = delete;

  ~UringCarrier() override {
    if (problem_ != 0) return;
    // The kernel must be done with the buffers before their owner frees them.
    ::shutdown(socket_, SHUT_RDWR);
    while (posted_[kSend] || posted_[kReceive]) {
      io_uring_cqe* done = nullptr;
      ::io_uring_submit(&ring_);
      if (::io_uring_wait_cqe(&ring_, &done) != 0) continue;
      posted_[done->user_data] = false;
      ::io_uring_cqe_seen(&ring_, done);
    }
    ::io_uring_queue_exit(&ring_);
  }

  int problem() const { return problem_; }

  Result<bool> advance(Buffer& outgoing, Buffer& incoming) override {
    postTransfers(outgoing, incoming, MSG_DONTWAIT);
    if (::io_uring_sq_ready(&ring_) > 0) {
      const int submitted = ::io_uring_submit(&ring_);
      if (submitted < 0 && submitted != -EINTR && submitted != -EAGAIN) return connectionError(submitted);
    }

    bool moved = false;
    for (io_uring_cqe* done = nullptr; ::io_uring_peek_cqe(&ring_, &done) == 0;) {
      const auto operation = static_cast<Operation>(done->user_data);
      const int result = done->res;
      ::io_uring_cqe_seen(&ring_, done);
      posted_[operation] = false;
      if (operation == kBell) {
        hungUp_ = failed(result);
        continue;
      }
      if (failed(result)) return connectionError(result);
      if (result > 0) operation == kSend ? outgoing.drained(result) : incoming.filled(result);
      moved = moved || result > 0;
    }
    return moved;
  }

  bool sleep(Buffer& outgoing, Buffer& incoming, int bell, std::optional<Clock::duration> timeout) override {
    if (hungUp_) return false;
    postTransfers(outgoing, incoming, 0);
    if (!posted_[kBell] && bell >= 0) post(kBell, ::io_uring_prep_recv, bell, &discarded, 1, 0);
    const timespec wanted = toTimespec(timeout.value_or(Clock::duration{}));
    __kernel_timespec limit{wanted.tv_sec, wanted.tv_nsec};
    io_uring_cqe* done = nullptr;
    ::io_uring_submit_and_wait_timeout(&ring_, &done, 1, timeout ? &limit : nullptr, nullptr);
    return true;
  }

 private:
  enum Operation : std::uint8_t { kSend, kReceive, kBell };

  // At most one of each operation is posted, so the queue always has room.
  template <typename Prepare, typename... Args>
  void post(Operation operation, Prepare prepare, Args... args) {
    io_uring_sqe* entry = ::io_uring_get_sqe(&ring_);
    prepare(entry, args...);
    entry->user_data = operation;
    posted_[operation] = true;
  }

  void postTransfers(Buffer& outgoing, Buffer& incoming, int receiveFlags) {
    if (const Bytes bytes = outgoing.contents(); !posted_[kSend] && !bytes.empty()) {
      post(kSend, ::io_uring_prep_send, socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    if (!posted_[kReceive] && incoming.empty()) {
      post(kReceive, ::io_uring_prep_recv, socket_, incoming.space().data(), incoming.space().size(), receiveFlags);
    }
  }

  static bool failed(int result) { return result <= 0 && result != -EINTR && result != -EAGAIN; }

  // Where every bell's ring goes. It is static, as a bell's receive is still posted when its carrier is destroyed.
  static inline char discarded = 0;

  int socket_;
  bool hungUp_ = false;
  io_uring ring_{};
  int problem_;
  std::array<bool, 3> posted_{};
};

}  // namespace

std::unique_ptr<Carrier> uringCarrier(int socket) {
  auto carrier = std::make_unique<UringCarrier>(socket);
  return carrier->problem() == 0 ? std::move(carrier) : nullptr;
}

std::string describeCarrier() {
  const int problem = UringCarrier(-1).problem();
  if (problem == 0) return "io_uring";
  return "plain sockets (io_uring is unavailable: " + std::generic_category().message(problem) + ")";
}

}  // namespace fargpu
