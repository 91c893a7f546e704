#pragma once

#include "transport/rdma/event_channel.h"
#include "transport/rdma/queue_pair.h"
#include "transport/rdma/rdma.h"

namespace fargpu::rdma {

// A stream of bytes over a queue pair.
//
// A short stretch is sent into one of the peer's slots. A longer one is written into the peer's inbox, a ring that our
// outbox mirrors. Either uses up one of the peer's receives, whose completions give the order. Every message returns,
// as its immediate data, the receives and inbox bytes that its sender has finished with. That credit also frees our
// copy of those bytes, so sends need to be signalled only to make room in the queue.
class RdmaCarrier final : public Carrier {
 public:
  // What the peer needs to write into our memory. Both ends must have the same sizes.
  struct Keys {
    std::uint32_t inbox = 0, inboxBytes = 0, ring = 0, ringBytes = 0;
  };

  // The immediate data of a message, in the byte order of the wire.
  struct Credit {
    std::uint32_t receives : 8, inboxBytes : 24;
  };

  static constexpr std::size_t kSlotBytes = kKiB, kLongestWrite = 64 * kKiB;

  static std::size_t memoryFor(const Rendezvous& rendezvous);
  RdmaCarrier(int socket, Mapping memory, EventChannel events, std::unique_ptr<QueuePair> pair)
      : socket_(socket), memory_(std::move(memory)), events_(std::move(events)), pair_(std::move(pair)) {}
  RdmaCarrier(const RdmaCarrier&) = delete;
  ~RdmaCarrier() override;

  // Registers memory and posts the receives.
  Status open(const Rendezvous& rendezvous);
  Keys keys() const { return ours_; }

  // Takes the peer's keys, and proves that packets of the full size reach it.
  Status start(const Keys& theirs, Clock::time_point deadline);

  Result<bool> advance(Buffer& outgoing, Buffer& incoming) override;
  bool sleep(Buffer& outgoing, Buffer& incoming, int bell, std::optional<Clock::duration> timeout) override;
  bool places() const override { return ours_.ringBytes != 0; }
  Result<std::size_t> place(std::uint64_t position, std::size_t size) override;

  QueuePair& queuePair() { return *pair_; }

 private:
  ibv_sge localBuffer(std::size_t offset, std::size_t size) const;
  Status offerSlot(std::uint64_t slot);

  bool collect();
  Status takeCredit(const ibv_wc& message);
  Result<bool> deliver(Buffer& incoming);
  void finish(const ibv_wc& message);
  std::size_t sendable(std::size_t waiting) const;
  bool owesCredit() const;
  Result<bool> transmit(Buffer& outgoing);
  void enqueueMessage(ibv_send_wr request, ibv_sge buffer);
  void linger();
  void lookForHangUp();
  void fail(Error error);

  const int socket_;
  Mapping memory_;  // Receiving slots, sending slots, outbox, inbox. It outlives the queue pair, which pins it.
  EventChannel events_;
  std::unique_ptr<QueuePair> pair_;
  Keys ours_, theirs_;
  std::uint32_t localKey_ = 0, outgoingRingKey_ = 0;

  std::uint64_t messagesSent_ = 0, messagesCredited_ = 0, bytesWritten_ = 0, bytesCredited_ = 0;
  std::vector<ibv_wc> arrived_;
  std::size_t delivered_ = 0;  // Of the first that has arrived.
  std::uint64_t inboxRead_ = 0;
  Credit owed_{};

  bool started_ = false;
  std::uint32_t idleAdvances_ = 0;
  std::optional<Error> failure_;  // Reported once all that arrived before it has been delivered.
};

}  // namespace fargpu::rdma
