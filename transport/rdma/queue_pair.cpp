#include "transport/rdma/queue_pair.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include "transport/base/local_socket.h"

namespace fargpu::rdma {
namespace {

// Queues are pinned memory too.
Error allocationError(std::string_view action) {
  const bool pinning = errno == ENOMEM || errno == EPERM;
  const Error error = Error::fromErrno(action);
  return pinning ? Error{fmt::format("cannot {}: {}", action, memlockRemedy())} : error;
}

}  // namespace

Result<std::unique_ptr<QueuePair>> QueuePair::create(Owned<rdma_cm_id> id) {
  std::unique_ptr<QueuePair> pair(new QueuePair(std::move(id)));
  FARGPU_TRY(pair->allocate());
  return pair;
}

Status QueuePair::allocate() {
  domain_.reset(verbs().ibv_alloc_pd(id_->verbs));
  if (!domain_) return Error::fromErrno("make an RDMA protection domain");
  wakeUps_.reset(verbs().ibv_create_comp_channel(id_->verbs));
  if (!wakeUps_ || ::fcntl(fd(), F_SETFL, O_NONBLOCK) != 0) return Error::fromErrno("make an RDMA completion channel");
  // After a failure every request completes, signalled or not.
  completions_.reset(verbs().ibv_create_cq(id_->verbs, kRequests + kReceives, nullptr, wakeUps_.get(), 0));
  if (!completions_) return allocationError("make an RDMA completion queue");

  // Each try of a lost packet waits 4.096 us * 2^17, so a dead link is reported after about 4 s. The default is 17 s.
  std::uint8_t timeout = 17;
  verbs().rdma_set_option(id(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);

  // Verbs cannot be asked how much a device will inline.
  for (const std::uint32_t inlineBytes : {256, 64, 0}) {
    ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {kRequests, kReceives, 1, 1, inlineBytes},
                            .qp_type = IBV_QPT_RC};
    if (verbs().rdma_create_qp(id(), domain_.get(), &wanted) != 0) continue;
    inlineLimit_ = inlineBytes;
    return Ok{};
  }
  return allocationError("make an RDMA queue pair");
}

QueuePair::~QueuePair() {
  if (id_->qp != nullptr) verbs().rdma_destroy_qp(id());
}

Result<const ibv_mr*> QueuePair::pin(MutableBytes bytes, std::uint64_t address, unsigned access) {
  // The brackets keep out a macro of that name.
  Owned<ibv_mr> region(
      (verbs().ibv_reg_mr_iova)(domain_.get(), bytes.data(), bytes.size(), address, static_cast<int>(access)));
  if (!region) return allocationError("register memory for RDMA");
  return regions_.emplace_back(std::move(region)).get();
}

Status QueuePair::postReceive(std::uint64_t slot, ibv_sge buffer) {
  ibv_recv_wr request{.wr_id = slot, .sg_list = &buffer, .num_sge = 1}, *refused = nullptr;
  if (const int code = ::ibv_post_recv(id_->qp, &request, &refused)) return Error::fromCode("receive by RDMA", code);
  return Ok{};
}

void QueuePair::enqueue(ibv_send_wr request, ibv_sge buffer) {
  request.wr_id = ++queued_;
  request.num_sge = buffer.length > 0 ? 1 : 0;
  if (queued_ % kSignalEvery == 0) request.send_flags |= IBV_SEND_SIGNALED;
  if (request.opcode == IBV_WR_SEND_WITH_IMM && buffer.length > 0 && buffer.length <= inlineLimit_) {
    request.send_flags |= IBV_SEND_INLINE;
    ++counters_.inlined;
  }
  ++counters_.requests;
  if ((request.send_flags & IBV_SEND_SIGNALED) != 0) ++counters_.signalled;
  batch_.emplace_back(request, buffer);
}

Status QueuePair::post() {
  if (batch_.empty()) return Ok{};
  ibv_send_wr *first = nullptr, *refused = nullptr;
  for (auto each = batch_.rbegin(); each != batch_.rend(); ++each) {
    each->first.sg_list = &each->second;
    each->first.next = std::exchange(first, &each->first);
  }
  const int code = ::ibv_post_send(id_->qp, first, &refused);
  batch_.clear();
  ++counters_.posts;
  if (code != 0) return Error::fromCode("send by RDMA", code);
  return Ok{};
}

Result<bool> QueuePair::poll(std::vector<ibv_wc>& received) {
  std::array<ibv_wc, 16> done;
  for (bool any = false;; any = true) {
    const int count = ::ibv_poll_cq(completions_.get(), done.size(), done.data());
    if (count < 0) return Error{"the RDMA device failed"};
    for (const ibv_wc& each : std::span(done).first(count)) {
      if (each.status != IBV_WC_SUCCESS) {
        return Error{fmt::format("the RDMA link failed: {}", verbs().ibv_wc_status_str(each.status))};
      }
      if ((each.opcode & IBV_WC_RECV) != 0) {
        received.push_back(each);
      } else {
        completed_ = each.wr_id;
      }
    }
    if (count < std::ssize(done)) return any || count > 0;
  }
}

Status QueuePair::drain(std::vector<ibv_wc>& received, Clock::time_point deadline) {
  FARGPU_TRY(post());
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    arm();
    FARGPU_TRY(poll(received));
    if (completed_ == queued_) return Ok{};
    if (left.count() <= 0) return Error{"no answer came in time"};
    if (awaitFd(fd(), POLLIN, left)) takeWakeUp();
  }
}

void QueuePair::arm() {
  if (!armed_) armed_ = ::ibv_req_notify_cq(completions_.get(), 0) == 0;
}

void QueuePair::takeWakeUp() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (verbs().ibv_get_cq_event(wakeUps_.get(), &queue, &context) == 0) verbs().ibv_ack_cq_events(queue, 1);
  armed_ = false;
}

}  // namespace fargpu::rdma
