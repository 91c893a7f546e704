#pragma once

#include <optional>

#include "transport/auth/tls.h"
#include "transport/rdma/verbs.h"

namespace fargpu::rdma {

// News from the connection manager. Must outlive the ids that it makes.
class EventChannel {
 public:
  struct Event {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;  // For a connection request, a new one that the reader must take.
    Secret ticket;   // What came with that request.
  };

  static Result<EventChannel> create();

  Result<Owned<rdma_cm_id>> newId() const;
  int fd() const { return channel_->fd; }

  // Never blocks.
  std::optional<Event> next() const;

 private:
  explicit EventChannel(Owned<rdma_event_channel> channel) : channel_(std::move(channel)) {}
  Owned<rdma_event_channel> channel_;
};

}  // namespace fargpu::rdma
