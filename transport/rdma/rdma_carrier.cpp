#include "transport/rdma/rdma_carrier.h"

#include <poll.h>
#include <sys/socket.h>

#include <bit>

#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::rdma {
namespace {

constexpr std::size_t kSlots = QueuePair::kReceives;
constexpr std::size_t kSendingSlotsAt = kSlots * RdmaCarrier::kSlotBytes, kOutboxAt = 2 * kSendingSlotsAt;

// Each is announced by itself, so that the peer can consume one while the next is on its way.
constexpr std::size_t kLongestPlacement = 512 * kKiB;

constexpr std::chrono::milliseconds kLinger{250};
constexpr unsigned kPeerWrites = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

std::size_t inboxBytesFor(const Rendezvous& rendezvous) {
  return rendezvous.bulk && rendezvous.incoming == nullptr ? kMiB : 256 * kKiB;
}

ibv_send_wr writeRequest(ibv_wr_opcode opcode, std::uint32_t key, std::uint64_t offset) {
  ibv_send_wr request{.opcode = opcode};
  request.wr.rdma = {offset, key};
  return request;
}

}  // namespace

std::size_t RdmaCarrier::memoryFor(const Rendezvous& rendezvous) { return kOutboxAt + 2 * inboxBytesFor(rendezvous); }

Status RdmaCarrier::open(const Rendezvous& rendezvous) {
  const std::size_t inboxBytes = inboxBytesFor(rendezvous);
  const MutableBytes local(memory_.data(), kOutboxAt + inboxBytes);
  FARGPU_LET(ours, pair_->pin(local, reinterpret_cast<std::uint64_t>(local.data()), IBV_ACCESS_LOCAL_WRITE));
  FARGPU_LET(inbox, pair_->pin({local.data() + local.size(), inboxBytes}, 0, kPeerWrites));
  localKey_ = ours->lkey;
  ours_ = {inbox->rkey, static_cast<std::uint32_t>(inboxBytes)};
  for (std::uint64_t slot = 0; slot < kSlots; ++slot) FARGPU_TRY(offerSlot(slot));
  if (rendezvous.incoming == nullptr) return Ok{};

  FARGPU_LET(source, pair_->pin({rendezvous.outgoing->at(0), rendezvous.outgoing->capacity()}, 0, 0));
  FARGPU_LET(target, pair_->pin({rendezvous.incoming->at(0), rendezvous.incoming->capacity()}, 0, kPeerWrites));
  outgoingRingKey_ = source->lkey;
  ours_.ring = target->rkey;
  ours_.ringBytes = rendezvous.incoming->capacity();
  return Ok{};
}

RdmaCarrier::~RdmaCarrier() {
  try {
    linger();
    if (std::getenv("FARGPU_RDMA_COUNTS") == nullptr) return;
    const Counters& counts = pair_->counters();
    log("RDMA counts: posts {} requests {} signalled {} inlined {} received {} copied {} placed {}", counts.posts,
        counts.requests, counts.signalled, counts.inlined, counts.received, counts.bytesCopied, counts.bytesPlaced);
  } catch (...) {
    logException("closing an RDMA connection");
  }
}

// A socket still sends what it was given after it is closed, and a peer's last words may say why it went.
void RdmaCarrier::linger() {
  if (!started_ || failure_ || messagesSent_ == messagesCredited_ || pair_->room() == 0) return;
  ibv_send_wr last = writeRequest(IBV_WR_RDMA_WRITE, theirs_.inbox, 0);
  last.send_flags = IBV_SEND_SIGNALED;
  pair_->enqueue(last, {});
  std::ignore = pair_->drain(arrived_, Clock::now() + kLinger);
}

Status RdmaCarrier::start(const Keys& theirs, Clock::time_point deadline) {
  if (theirs.inboxBytes != ours_.inboxBytes || theirs.ringBytes != ours_.ringBytes) {
    return Error{"the two ends disagree about the RDMA buffers; run the same release of fargpu on both"};
  }
  theirs_ = theirs;
  ibv_send_wr probe = writeRequest(IBV_WR_RDMA_WRITE, theirs_.inbox, 0);
  probe.send_flags = IBV_SEND_SIGNALED;
  pair_->enqueue(probe, localBuffer(kOutboxAt, 4 * kKiB));  // The largest MTU.
  if (const Status arrived = pair_->drain(arrived_, deadline); !arrived) {
    return Error{"RDMA connects, but a 4 KiB write does not arrive (" + arrived.error().message +
                 "); give both ends, and the switches between them, the same MTU"};
  }
  started_ = true;
  return Ok{};
}

ibv_sge RdmaCarrier::localBuffer(std::size_t offset, std::size_t size) const {
  return {reinterpret_cast<std::uint64_t>(memory_.data() + offset), static_cast<std::uint32_t>(size), localKey_};
}

Status RdmaCarrier::offerSlot(std::uint64_t slot) {
  return pair_->postReceive(slot, localBuffer(slot * kSlotBytes, kSlotBytes));
}

void RdmaCarrier::fail(Error error) {
  if (!failure_) failure_ = std::move(error);
}

// Returns whether anything had completed.
bool RdmaCarrier::collect() {
  const std::size_t known = arrived_.size();
  const Result<bool> any = pair_->poll(arrived_);
  for (std::size_t i = known; i < arrived_.size(); ++i) {
    if (const Status taken = takeCredit(arrived_[i]); !taken) {
      arrived_.resize(i);
      fail(taken.error());
    }
  }
  if (!any) fail(any.error());
  return !any || *any;
}

Status RdmaCarrier::takeCredit(const ibv_wc& message) {
  const auto credit = std::bit_cast<Credit>(message.imm_data);
  if ((message.wc_flags & IBV_WC_WITH_IMM) == 0 || credit.receives > messagesSent_ - messagesCredited_ ||
      credit.inboxBytes > bytesWritten_ - bytesCredited_) {
    return Error{"malformed RDMA message: returns credit that was not used"};
  }
  messagesCredited_ += credit.receives;
  bytesCredited_ += credit.inboxBytes;
  return Ok{};
}

Result<bool> RdmaCarrier::deliver(Buffer& incoming) {
  if (!incoming.empty()) return false;
  bool moved = false;
  auto message = arrived_.begin();
  for (; message != arrived_.end() && !incoming.space().empty(); moved = true) {
    const bool written = message->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    const std::size_t size = message->byte_len, offset = inboxRead_ % ours_.inboxBytes;
    if (size > (written ? std::min(kLongestWrite, ours_.inboxBytes - offset) : kSlotBytes) ||
        owed_.receives == kSlots) {
      return Error{"malformed RDMA message: larger than the space granted"};
    }
    const std::size_t at = written ? kOutboxAt + ours_.inboxBytes + offset : message->wr_id * kSlotBytes;
    const Bytes part(memory_.data() + at + delivered_, std::min(size - delivered_, incoming.space().size()));
    copyBytes(incoming.space().data(), part);
    incoming.filled(part.size());
    pair_->counters().bytesCopied += part.size();
    delivered_ += part.size();
    if (delivered_ == size) finish(*message++);
  }
  arrived_.erase(arrived_.begin(), message);
  return moved;
}

void RdmaCarrier::finish(const ibv_wc& message) {
  if (const Status offered = offerSlot(message.wr_id); !offered) fail(offered.error());
  delivered_ = 0;
  ++owed_.receives;
  ++pair_->counters().received;
  if (message.opcode != IBV_WC_RECV_RDMA_WITH_IMM) return;
  inboxRead_ += message.byte_len;
  owed_.inboxBytes += message.byte_len;
}

// How much of `waiting` the next message may carry. The peer's last receive is kept for credit, or both ends could be
// left owing it with no way to say so.
std::size_t RdmaCarrier::sendable(std::size_t waiting) const {
  if (messagesSent_ - messagesCredited_ >= kSlots - 1 || pair_->room() == 0) return 0;
  if (waiting <= kSlotBytes) return waiting;
  const std::size_t size = std::min({waiting, kLongestWrite, theirs_.inboxBytes - bytesWritten_ % theirs_.inboxBytes});
  return bytesWritten_ - bytesCredited_ + size <= theirs_.inboxBytes ? size : 0;
}

bool RdmaCarrier::owesCredit() const {
  return (owed_.receives >= kSlots / 2 || owed_.inboxBytes >= ours_.inboxBytes / 2) &&
         messagesSent_ - messagesCredited_ < kSlots && pair_->room() > 0;
}

void RdmaCarrier::enqueueMessage(ibv_send_wr request, ibv_sge buffer) {
  request.imm_data = std::bit_cast<std::uint32_t>(std::exchange(owed_, {}));
  pair_->enqueue(request, buffer);
  ++messagesSent_;
}

Result<bool> RdmaCarrier::transmit(Buffer& outgoing) {
  bool moved = false;
  for (std::size_t size = 0; (size = sendable(outgoing.contents().size())) > 0; moved = true) {
    const bool written = size > kSlotBytes || size < outgoing.contents().size();
    const std::size_t offset = bytesWritten_ % theirs_.inboxBytes;
    const std::size_t at = written ? kOutboxAt + offset : kSendingSlotsAt + messagesSent_ % kSlots * kSlotBytes;
    copyBytes(memory_.data() + at, outgoing.contents().first(size));
    outgoing.drained(size);
    pair_->counters().bytesCopied += size;
    enqueueMessage(written ? writeRequest(IBV_WR_RDMA_WRITE_WITH_IMM, theirs_.inbox, offset)
                           : ibv_send_wr{.opcode = IBV_WR_SEND_WITH_IMM},
                   localBuffer(at, size));
    if (written) bytesWritten_ += size;
  }
  if (owesCredit()) enqueueMessage({.opcode = IBV_WR_SEND_WITH_IMM}, {});
  FARGPU_TRY(pair_->post());
  return moved;
}

Result<std::size_t> RdmaCarrier::place(std::uint64_t position, std::size_t size) {
  if (failure_ || pair_->room() == 0) return std::size_t{0};  // advance() reports the failure, in its turn.
  const std::size_t offset = position % ours_.ringBytes;
  size = std::min({size, kLongestPlacement, ours_.ringBytes - offset});
  pair_->enqueue(writeRequest(IBV_WR_RDMA_WRITE, theirs_.ring, offset),
                 {offset, static_cast<std::uint32_t>(size), outgoingRingKey_});
  pair_->counters().bytesPlaced += size;
  return size;
}

void RdmaCarrier::lookForHangUp() {
  if (awaitFd(socket_, POLLRDHUP, {})) {
    int code = 0;
    socklen_t size = sizeof code;
    ::getsockopt(socket_, SOL_SOCKET, SO_ERROR, &code, &size);
    fail(connectionError(-code));
  }
  while (const auto event = events_.next()) {
    if (event->type == RDMA_CM_EVENT_DISCONNECTED) fail(connectionError(0));
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) fail({"the RDMA device was removed"});
  }
}

Result<bool> RdmaCarrier::advance(Buffer& outgoing, Buffer& incoming) {
  constexpr std::uint32_t kLookEvery = 1024;  // Polling otherwise needs no system call.
  if (!failure_ && idleAdvances_ % kLookEvery == kLookEvery - 1) lookForHangUp();
  const bool completed = collect();
  FARGPU_LET(delivered, deliver(incoming));
  if (failure_) return delivered || !arrived_.empty() ? Result<bool>(delivered) : *failure_;

  const Result<bool> sent = transmit(outgoing);
  if (!sent) fail(sent.error());
  const bool moved = completed || delivered || !sent || *sent;
  idleAdvances_ = moved ? 0 : idleAdvances_ + 1;
  return moved;
}

bool RdmaCarrier::sleep(Buffer& outgoing, Buffer& incoming, int bell, std::optional<Clock::duration> timeout) {
  pair_->arm();
  const bool ready = collect() || failure_ || (incoming.empty() && !arrived_.empty()) || pair_->hasUnposted() ||
                     sendable(outgoing.contents().size()) > 0 || owesCredit();
  if (ready) timeout = Clock::duration{};

  std::array<pollfd, 4> watched{{{bell, POLLIN}, {pair_->fd(), POLLIN}, {socket_, POLLRDHUP}, {events_.fd(), POLLIN}}};
  const timespec limit = toTimespec(timeout.value_or(Clock::duration{}));
  ::ppoll(watched.data(), watched.size(), timeout ? &limit : nullptr, nullptr);
  if (watched[1].revents != 0) pair_->takeWakeUp();
  if (watched[2].revents != 0 || watched[3].revents != 0) lookForHangUp();
  return watched[0].revents == 0 || takeRing(bell);
}

}  // namespace fargpu::rdma
