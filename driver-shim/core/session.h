#pragma once

#include <capnp/common.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "driver-shim/core/downloads.h"
#include "driver-shim/core/progress.h"
#include "transport/ring/endpoint.h"
#include "transport/wire/cuda_api.h"
#include "transport/wire/messages.h"

namespace fargpu::shim {

// One mutex guards all of the shim's state. A thread holds it for a whole call, except while it waits.
using Lock = std::unique_lock<std::mutex>;

// What calls return once the host or the relay has gone.
inline constexpr CUresult kSessionLost = CUDA_ERROR_DEVICE_UNAVAILABLE;

// The program's end of the rings. Whichever thread is waiting reads the notices for all.
class Session {
 public:
  struct Reply {
    bool arrived = false;
    wire::NoticeHeader header;
    std::vector<std::uint64_t> body;
  };

  // Hears of what the worker reports unasked.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void queuedCallFailed(const wire::NoticeHeader& failure) = 0;
    virtual void eventCompleted(wire::Completion completion, std::uint64_t bulkPosition) = 0;
    virtual void otherNotice(const wire::NoticeHeader&, Bytes) {
      throw wire::Malformed("a notice is of no known kind");
    }
  };

  static Result<std::unique_ptr<Endpoint>> openEndpoint();
  Session(std::unique_ptr<Endpoint> endpoint, Listener& listener)
      : endpoint_(std::move(endpoint)), listener_(listener) {}

  // Releases `lock` until `ready()` holds, or the session is lost. It is tested at least once in each `interval`.
  template <typename Ready>
  CUresult await(Lock& lock, Ready&& ready, Clock::duration interval = Endpoint::kLongestSleep) {
    if (!lost() && ready()) return CUDA_SUCCESS;
    for (;;) {
      const std::uint64_t seen = endpoint_->epoch();
      readNotices();
      if (ready()) return CUDA_SUCCESS;
      if (lost_) return kSessionLost;
      sleep(lock, seen, interval);
    }
  }

  // Makes those who wait test their conditions again.
  void notify() { endpoint_->notify(); }
  bool hasWaiters() const { return waiters_ > 0; }

  // For programs that poll: reads what has come, after giving the relay a turn on the processor.
  void poll(Lock& lock);
  void readNotices();
  bool lost();
  void lose(std::string_view reason);
  bool congested() const { return congested_; }

  // A request may be built once this returns, and must be sent before the lock is next released.
  CUresult awaitRoom(Lock& lock, std::size_t payloadBytes);
  std::span<capnp::word> scratch() { return scratch_; }
  std::uint64_t nextTicket() const { return sent_ + 1; }
  void send(const wire::RequestHeader& header, Bytes body, Bytes payload);
  CUresult sendBulk(Lock& lock, Bytes payload, std::uint32_t chunkFlags);

  // While the session is holding, all but urgent requests are kept back, so that patches can be sent ahead of them.
  void setHolding(bool holding) { holding_ = holding; }
  bool holding() const { return holding_; }
  std::size_t heldBytes() const { return held_.size(); }
  std::vector<std::byte> takeHeld() { return std::exchange(held_, {}); }
  CUresult sendHeld(Lock& lock, Bytes frames);

  // `reply` is filled in by whichever thread reads it, until it is forgotten.
  void expect(std::uint32_t ticket, Reply& reply) { replies_[ticket] = &reply; }
  void forget(std::uint32_t ticket) { replies_.erase(ticket); }
  bool delivered(std::uint64_t bulkPosition) { return (*endpoint_)[kBulkLane].consumed() >= bulkPosition; }

  void expectCopy(std::size_t bytes) {
    if (progress_) progress_->expect(counts(), bytes);
  }
  Downloads& downloads() { return downloads_; }

  std::uint64_t bytesSent() { return (*endpoint_)[kControlLane].written() + (*endpoint_)[kBulkLane].written(); }
  std::uint64_t bytesReceived() { return (*endpoint_)[kControlLane].consumed() + (*endpoint_)[kBulkLane].consumed(); }

  // In a forked child, which must not keep its parent's session open.
  void abandon();

 private:
  void sleep(Lock& lock, std::uint64_t seen, Clock::duration limit);
  Progress::Counts counts();
  void takeReply(const wire::NoticeHeader& notice, Bytes body);
  void readLane(LaneIndex lane);
  void handle(const wire::NoticeHeader& notice, Bytes body);

  std::unique_ptr<Endpoint> endpoint_;
  Listener& listener_;
  std::vector<capnp::word> scratch_ = std::vector<capnp::word>(wire::kMaxBody / sizeof(capnp::word));
  std::unordered_map<std::uint32_t, Reply*> replies_;
  Downloads downloads_;
  std::optional<Progress> progress_ = Progress::wanted() ? std::optional(Progress()) : std::nullopt;
  std::uint64_t sent_ = 0, sentAtLastPoll_ = 0;
  bool bulkLaneTaken_ = false;
  bool lost_ = false;
  bool congested_ = false;
  int waiters_ = 0;
  Clock::time_point nextLivenessCheck_;
  bool holding_ = false;
  std::vector<std::byte> held_;
};

}  // namespace fargpu::shim
