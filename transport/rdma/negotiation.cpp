#include "transport/rdma/negotiation.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>

#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::rdma {
namespace {

// How long a fabric has to answer: for all of the worker's addresses, and again for the trial write.
constexpr std::chrono::seconds kPatience{2};

Clock::time_point patience(const Rendezvous& rendezvous) {
  const auto now = Clock::now();
  return now + std::min<Clock::duration>(kPatience, (rendezvous.deadline - now) / 2);
}

std::chrono::milliseconds millisecondsUntil(Clock::time_point deadline) {
  return std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), {});
}

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

std::optional<in6_addr> mappedAddress(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET6) return loadAt<sockaddr_in6>(address).sin6_addr;
  if (address->sa_family != AF_INET) return std::nullopt;
  in6_addr mapped{};
  mapped.s6_addr16[5] = 0xffff;
  mapped.s6_addr32[3] = loadAt<sockaddr_in>(address).sin_addr.s_addr;
  return mapped;
}

SocketAddress socketAddress(const Round::Listener& where) {
  if (IN6_IS_ADDR_V4MAPPED(&where.address)) return {.v4 = {AF_INET, where.port, {where.address.s6_addr32[3]}}};
  return {.v6 = {AF_INET6, where.port, 0, where.address}};
}

std::string addressText(const Round::Listener& where) {
  const bool v4 = IN6_IS_ADDR_V4MAPPED(&where.address);
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(v4 ? AF_INET : AF_INET6, &where.address.s6_addr[v4 ? 12 : 0], text.data(), text.size());
}

// This machine's addresses, starting with the one that the relay has already reached.
std::vector<in6_addr> localAddresses(int socket) {
  std::vector<in6_addr> found;
  const auto add = [&](const sockaddr* address) {
    const std::optional<in6_addr> mapped = mappedAddress(address);
    const auto same = [&](const in6_addr& other) { return IN6_ARE_ADDR_EQUAL(&other, &*mapped); };
    if (mapped && !IN6_IS_ADDR_LINKLOCAL(&*mapped) && std::ranges::none_of(found, same)) found.push_back(*mapped);
  };
  SocketAddress reached{};
  socklen_t size = sizeof reached;
  if (::getsockname(socket, &reached.any, &size) == 0) add(&reached.any);

  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return found;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if ((each->ifa_flags & IFF_RUNNING) != 0) add(each->ifa_addr);
  }
  return found;
}

rdma_conn_param connectionParameters() {
  // Neither end may read the other's memory. Credits leave no need to wait for a receive.
  return {.responder_resources = 0, .initiator_depth = 0, .retry_count = 7, .rnr_retry_count = 0};
}

// Waits for the end of a step whose start returned `started`. Returns 0 or an errno.
int awaitStep(const EventChannel& events, int started, rdma_cm_event_type wanted, Clock::time_point deadline) {
  if (started != 0) return errno;
  if (!awaitFd(events.fd(), POLLIN, millisecondsUntil(deadline))) return ETIMEDOUT;
  const auto event = events.next();
  if (event && event->type == wanted) return 0;
  return event && event->status < 0 ? -event->status : ECONNREFUSED;
}

// One end of the talk. What it has made so far is freed in the order that the libraries need.
class Negotiator {
 public:
  Negotiator(const Rendezvous& rendezvous, Role role) : rendezvous_(rendezvous), role_(role) {}

  Result<std::unique_ptr<Carrier>> run() {
    FARGPU_TRY(exchange(prepare()));
    FARGPU_TRY(exchange(join()));
    // A worker has no carrier if its relay has claimed a connection that it never made.
    FARGPU_TRY(exchange(carrier_ ? carrier_->start(theirs_.keys, patience(rendezvous_))
                                 : Error{"no RDMA connection came from the client"}));
    return std::unique_ptr<Carrier>(std::move(carrier_));
  }

 private:
  bool isRelay() const { return role_ == Role::kClient; }

  // Ends a round. Both ends return the same error.
  Status exchange(const Status& outcome) {
    if (!outcome) outcome.error().message.copy(ours_.problem.data(), ours_.problem.size() - 1);
    if (isRelay()) FARGPU_TRY(rendezvous_.send(bytesOf(ours_)));
    FARGPU_TRY(rendezvous_.receive(mutableBytesOf(theirs_)));
    if (!isRelay()) FARGPU_TRY(rendezvous_.send(bytesOf(ours_)));

    theirs_.problem.back() = '\0';
    const char* client = (isRelay() ? ours_ : theirs_).problem.data();
    const char* host = (isRelay() ? theirs_ : ours_).problem.data();
    // A worker that could not take the connection knows why, and its relay only that it was refused.
    if (*host != '\0') return Error{"on the GPU host, " + printable(host)};
    if (*client != '\0') return Error{"on the client, " + printable(client)};
    return Ok{};
  }

  Status prepare() {
    FARGPU_TRY(describe());
    events_ = EventChannel::create();
    FARGPU_TRY(events_);
    return isRelay() ? Ok{} : listen(*events_);
  }

  Status join() {
    FARGPU_TRY(isRelay() ? reachWorker(*events_) : admitRelay(*events_));
    listeners_.clear();
    if (!pair_) return Ok{};
    FARGPU_LET(memory, Mapping::zeroed(RdmaCarrier::memoryFor(rendezvous_)));
    carrier_ =
        std::make_unique<RdmaCarrier>(rendezvous_.socket, std::move(memory), std::move(*events_), std::move(pair_));
    FARGPU_TRY(carrier_->open(rendezvous_));
    ours_.keys = carrier_->keys();
    return Ok{};
  }

  Status listen(const EventChannel& events) {
    fillRandom(ours_.ticket);
    for (const in6_addr& address : localAddresses(rendezvous_.socket)) {
      if (listeners_.size() == Round::kMostAddresses) break;
      FARGPU_LET(id, events.newId());
      SocketAddress where = socketAddress({address});
      // Binding finds the address's device, port and GID, and fails if it has none. A loopback address binds to
      // nothing.
      if (verbs().rdma_bind_addr(id.get(), &where.any) != 0 || id->verbs == nullptr ||
          id->verbs->device->transport_type != IBV_TRANSPORT_IB || verbs().rdma_listen(id.get(), 8) != 0) {
        continue;
      }
      ours_.listeners[listeners_.size()] = {address, id->route.addr.src_sin.sin_port};  // IPv6's is at the same place.
      listeners_.push_back(std::move(id));
    }
    if (!listeners_.empty()) return Ok{};
    return Error{"no RDMA port has an IP address; give one to its interface (for InfiniBand, to its IPoIB interface)"};
  }

  // Answers requests until the relay speaks again. It gives up on one address before it tries the next.
  Status admitRelay(const EventChannel& events) {
    Status outcome = Ok{};
    for (std::array<pollfd, 2> watched{{{rendezvous_.socket, POLLIN}, {events.fd(), POLLIN}}};
         watched[0].revents == 0 && Clock::now() < rendezvous_.deadline;) {
      ::poll(watched.data(), watched.size(), static_cast<int>(millisecondsUntil(rendezvous_.deadline).count()));
      const auto event = events.next();
      if (!event || event->type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
      Owned<rdma_cm_id> id(event->id);
      if (equalInConstantTime(event->ticket, ours_.ticket)) {
        outcome = admit(std::move(id));
      } else {
        verbs().rdma_reject(id.get(), nullptr, 0);
      }
    }
    return outcome;
  }

  Status admit(Owned<rdma_cm_id> id) {
    pair_.reset();
    FARGPU_LET(pair, QueuePair::create(std::move(id)));
    rdma_conn_param parameters = connectionParameters();
    if (verbs().rdma_accept(pair->id(), &parameters) != 0) return Error::fromErrno("accept an RDMA connection");
    pair_ = std::move(pair);
    return Ok{};
  }

  Status reachWorker(const EventChannel& events) {
    const auto deadline = patience(rendezvous_);
    const auto end = std::ranges::find(theirs_.listeners, 0, &Round::Listener::port);
    std::string problems;
    for (auto each = theirs_.listeners.begin(); each != end; ++each) {
      const auto now = Clock::now();
      const Status reached = reach(events, *each, each + 1 == end ? deadline : now + (deadline - now) / 2);
      if (reached) return Ok{};
      if (problems.size() < 200) problems += fmt::format("{}: {}; ", addressText(*each), reached.error().message);
    }
    return Error{"RDMA does not reach the GPU host (" + problems + "try `rping` between the two machines)"};
  }

  Status reach(const EventChannel& events, const Round::Listener& listener, Clock::time_point deadline) {
    FARGPU_LET(id, events.newId());
    SocketAddress where = socketAddress(listener);
    // The kernel misses a neighbour's answer that comes at once, and then looks again only when its time is up.
    constexpr int kLookAgainMilliseconds = 50;
    int problem = ETIMEDOUT;
    while (problem == ETIMEDOUT && Clock::now() < deadline) {
      problem = awaitStep(events, verbs().rdma_resolve_addr(id.get(), nullptr, &where.any, kLookAgainMilliseconds),
                          RDMA_CM_EVENT_ADDR_RESOLVED, deadline);
    }
    if (problem != 0) return Error::fromCode("find it from an RDMA port", problem);
    const int wait = static_cast<int>(millisecondsUntil(deadline).count()) + 1;
    problem = awaitStep(events, verbs().rdma_resolve_route(id.get(), wait), RDMA_CM_EVENT_ROUTE_RESOLVED, deadline);
    if (problem != 0) return Error::fromCode("find a path", problem);

    FARGPU_LET(pair, QueuePair::create(std::move(id)));
    rdma_conn_param parameters = connectionParameters();
    parameters.private_data = theirs_.ticket.data();
    parameters.private_data_len = sizeof theirs_.ticket;
    problem = awaitStep(events, verbs().rdma_connect(pair->id(), &parameters), RDMA_CM_EVENT_ESTABLISHED, deadline);
    if (problem != 0) return Error::fromCode("connect", problem);
    pair_ = std::move(pair);
    return Ok{};
  }

  const Rendezvous& rendezvous_;
  const Role role_;
  Round ours_, theirs_;
  Result<EventChannel> events_ = Error{};
  std::unique_ptr<RdmaCarrier> carrier_;
  std::vector<Owned<rdma_cm_id>> listeners_;
  std::unique_ptr<QueuePair> pair_;
};

}  // namespace

Result<std::unique_ptr<Carrier>> connect(const Rendezvous& rendezvous) {
  return Negotiator(rendezvous, Role::kClient).run();
}

Result<std::unique_ptr<Carrier>> accept(const Rendezvous& rendezvous) {
  return Negotiator(rendezvous, Role::kServer).run();
}

}  // namespace fargpu::rdma
