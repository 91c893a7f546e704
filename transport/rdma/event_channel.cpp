#include "transport/rdma/event_channel.h"

#include <fcntl.h>

namespace fargpu::rdma {

Result<EventChannel> EventChannel::create() {
  Owned<rdma_event_channel> channel(verbs().rdma_create_event_channel());
  if (!channel || ::fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) {
    return Error::fromErrno("open the RDMA connection manager");
  }
  return EventChannel(std::move(channel));
}

Result<Owned<rdma_cm_id>> EventChannel::newId() const {
  rdma_cm_id* id = nullptr;
  if (verbs().rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
    return Error::fromErrno("make an RDMA connection");
  }
  return Owned<rdma_cm_id>(id);
}

std::optional<EventChannel::Event> EventChannel::next() const {
  rdma_cm_event* got = nullptr;
  if (verbs().rdma_get_cm_event(channel_.get(), &got) != 0) return std::nullopt;
  Event event{got->event, got->status, got->id};
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST && got->param.conn.private_data_len >= sizeof event.ticket) {
    event.ticket = loadAt<Secret>(got->param.conn.private_data);
  }
  verbs().rdma_ack_cm_event(got);
  return event;
}

}  // namespace fargpu::rdma
