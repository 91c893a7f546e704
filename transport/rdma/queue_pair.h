#pragma once

#include <vector>

#include "transport/base/bytes.h"
#include "transport/rdma/verbs.h"

namespace fargpu::rdma {

// What a carrier has asked of its device, and of the CPU.
struct Counters {
  std::uint64_t posts = 0;  // Calls of ibv_post_send, each with a batch of requests.
  std::uint64_t requests = 0, signalled = 0, inlined = 0;
  std::uint64_t received = 0;     // The peer's requests, but for those that placed bytes.
  std::uint64_t bytesCopied = 0;  // Into and out of registered memory.
  std::uint64_t bytesPlaced = 0;
};

// A reliable connection, with a protection domain and a completion queue of its own.
class QueuePair {
 public:
  static constexpr std::uint32_t kReceives = 64;

  // `id` must be bound to a device.
  static Result<std::unique_ptr<QueuePair>> create(Owned<rdma_cm_id> id);
  QueuePair(const QueuePair&) = delete;
  ~QueuePair();

  rdma_cm_id* id() const { return id_.get(); }
  Counters& counters() { return counters_; }

  // Pins `bytes`, which start at a page, until this is destroyed. Returns the region, in which addresses start at
  // `address`: 0 keeps ours from the peer.
  Result<const ibv_mr*> pin(MutableBytes bytes, std::uint64_t address, unsigned access);

  Status postReceive(std::uint64_t slot, ibv_sge buffer);

  // Requests gather until post(). A full queue gains room as completions are polled.
  std::size_t room() const { return kRequests - (queued_ - completed_); }
  void enqueue(ibv_send_wr request, ibv_sge buffer);
  bool hasUnposted() const { return !batch_.empty(); }
  Status post();

  // Appends the receives that have completed, in order, even if it then fails. Returns whether anything had completed.
  Result<bool> poll(std::vector<ibv_wc>& received);

  // Waits until the peer's device has acknowledged everything. The last request must have been signalled.
  Status drain(std::vector<ibv_wc>& received, Clock::time_point deadline);

  // After arm(), the next completion makes fd() readable until takeWakeUp().
  void arm();
  int fd() const { return wakeUps_->fd; }
  void takeWakeUp();

 private:
  static constexpr std::uint32_t kRequests = 128, kSignalEvery = 32;

  explicit QueuePair(Owned<rdma_cm_id> id) : id_(std::move(id)) {}
  Status allocate();

  Owned<rdma_cm_id> id_;
  Owned<ibv_pd> domain_;
  Owned<ibv_comp_channel> wakeUps_;
  Owned<ibv_cq> completions_;
  std::vector<Owned<ibv_mr>> regions_;
  std::uint32_t inlineLimit_ = 0;
  bool armed_ = false;

  std::vector<std::pair<ibv_send_wr, ibv_sge>> batch_;
  std::uint64_t queued_ = 0, completed_ = 0;
  Counters counters_;
};

}  // namespace fargpu::rdma
