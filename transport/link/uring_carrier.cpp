#include <liburing.h>

#include <array>
#include <mutex>
#include <vector>

#include "transport/link/carrier.h"

namespace fargpu {
namespace {

struct CloseUring {
  void operator()(io_uring* ring) const noexcept {
    ::io_uring_queue_exit(ring);
    delete ring;
  }
};
using Uring = std::unique_ptr<io_uring, CloseUring>;

// A ring's requests pass seccomp unseen, so it is limited to what a carrier needs. A worker's threads take turns at one
// ring, which rules out the single-issuer and cooperative modes.
Result<Uring, int> newUring() {
  io_uring made{};
  if (const int code = ::io_uring_queue_init(8, &made, IORING_SETUP_R_DISABLED); code != 0) return -code;
  Uring ring(new io_uring(made));
  if ((ring->features & IORING_FEAT_EXT_ARG) == 0) return ENOSYS;  // Before Linux 5.11.
  std::array<io_uring_restriction, 3> allowed{};
  for (std::size_t i = 0; const auto operation : {IORING_OP_SEND, IORING_OP_RECV, IORING_OP_ASYNC_CANCEL}) {
    allowed[i].opcode = IORING_RESTRICTION_SQE_OP;
    allowed[i++].sqe_op = operation;
  }
  int code = ::io_uring_register(ring->ring_fd, IORING_REGISTER_RESTRICTIONS, allowed.data(), allowed.size());
  if (code == 0) code = ::io_uring_register(ring->ring_fd, IORING_REGISTER_ENABLE_RINGS, nullptr, 0);
  if (code != 0) return -code;
  return ring;
}

struct Reserve {
  std::mutex mutex;
  std::vector<Uring> rings;
  std::size_t size = 0;
};
constinit Reserve reserve;

// One system call both sends and looks for input, and one both sleeps and receives. No receive stays posted while we
// poll: it would complete by interrupting this thread, which costs more than asking.
class UringCarrier final : public Carrier {
 public:
  UringCarrier(int socket, Uring ring) : socket_(socket), ring_(std::move(ring)) {}
  UringCarrier(const UringCarrier&) = delete;

  ~UringCarrier() override {
    // The kernel must be done with the buffers before their owner frees them, and the bell is the next carrier's.
    unsigned outstanding = 0;
    for (const Operation operation : {kSend, kReceive, kBell}) {
      if (!posted_[operation]) continue;
      post(kCancel, ::io_uring_prep_cancel64, operation, 0);
      outstanding += 2;
    }
    while (::io_uring_cq_ready(ring_.get()) < outstanding) ::io_uring_submit_and_wait(ring_.get(), outstanding);
    ::io_uring_cq_advance(ring_.get(), outstanding);

    const std::lock_guard lock(reserve.mutex);
    if (reserve.rings.size() < reserve.size) reserve.rings.push_back(std::move(ring_));
  }

  Result<bool> advance(Buffer& outgoing, Buffer& incoming) override {
    postTransfers(outgoing, incoming, MSG_DONTWAIT);
    if (::io_uring_sq_ready(ring_.get()) > 0) {
      const int submitted = ::io_uring_submit(ring_.get());
      if (submitted < 0 && submitted != -EINTR && submitted != -EAGAIN) return connectionError(submitted);
    }

    bool moved = false;
    for (io_uring_cqe* done = nullptr; ::io_uring_peek_cqe(ring_.get(), &done) == 0;) {
      const auto operation = static_cast<Operation>(done->user_data);
      const int result = done->res;
      ::io_uring_cqe_seen(ring_.get(), done);
      posted_[operation] = false;
      if (operation == kBell) {
        hungUp_ = failed(result);
        continue;
      }
      if (failed(result) && result != -EPIPE) return connectionError(result);
      if (result > 0) operation == kSend ? outgoing.drained(result) : incoming.filled(result);
      moved = moved || result > 0;
    }
    return moved;
  }

  bool sleep(Buffer& outgoing, Buffer& incoming, int bell, std::optional<Clock::duration> timeout) override {
    if (hungUp_) return false;
    postTransfers(outgoing, incoming, 0);
    if (!posted_[kBell] && bell >= 0) post(kBell, ::io_uring_prep_recv, bell, &discarded_, 1, 0);
    const timespec wanted = toTimespec(timeout.value_or(Clock::duration{}));
    __kernel_timespec limit{wanted.tv_sec, wanted.tv_nsec};
    io_uring_cqe* done = nullptr;
    ::io_uring_submit_and_wait_timeout(ring_.get(), &done, 1, timeout ? &limit : nullptr, nullptr);
    return true;
  }

 private:
  enum Operation : std::uint8_t { kSend, kReceive, kBell, kCancel };

  // At most one of each transfer is posted, so the queue always has room.
  template <typename Prepare, typename... Args>
  void post(Operation operation, Prepare prepare, Args... args) {
    io_uring_sqe* entry = ::io_uring_get_sqe(ring_.get());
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

  int socket_;
  Uring ring_;
  bool hungUp_ = false;
  std::array<bool, 4> posted_{};
  char discarded_ = 0;
};

}  // namespace

void reserveUrings(std::size_t count) {
  const std::lock_guard lock(reserve.mutex);
  reserve.rings.reserve(reserve.size = count);
  for (std::size_t i = 0; i < count; ++i) {
    if (Result<Uring, int> ring = newUring()) reserve.rings.push_back(std::move(*ring));
  }
}

std::unique_ptr<Carrier> uringCarrier(int socket) {
  const std::lock_guard lock(reserve.mutex);
  Result<Uring, int> ring = reserve.rings.empty() ? newUring() : std::move(reserve.rings.back());
  if (!reserve.rings.empty()) reserve.rings.pop_back();
  return ring ? std::make_unique<UringCarrier>(socket, std::move(*ring)) : nullptr;
}

std::string describeCarrier() {
  static const int problem = [] {
    const Result<Uring, int> ring = newUring();
    return ring ? 0 : ring.error();
  }();
  if (problem == 0) return "io_uring";
  return "plain sockets (io_uring is unavailable: " + std::generic_category().message(problem) + ")";
}

}  // namespace fargpu
