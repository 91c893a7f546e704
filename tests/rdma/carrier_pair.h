#pragma once

#include "tests/support/expect.h"
#include "transport/rdma/rdma_carrier.h"

namespace fargpu::test {

// One end of a TCP connection over loopback, with what a carrier on it needs.
struct CarrierEnd {
  // For the bulk lane if `bulk`, and with its rings if `placing`.
  rdma::Rendezvous rendezvous(bool bulk = false, bool placing = false) const;

  // Queues as much as fits, and returns how much that was.
  std::size_t write(std::string_view text);

  // Advances, and adds what came to `received`.
  Result<bool> step();
  bool sleep(int bell, std::optional<Clock::duration> timeout) {
    return carrier->sleep(outgoing, incoming, bell, timeout);
  }
  std::string stepUntilItFails();

  rdma::QueuePair& queuePair() const { return dynamic_cast<rdma::RdmaCarrier&>(*carrier).queuePair(); }

  Fd socket;
  Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  Ring outgoingRing = channel.outgoing(kBulkLane), incomingRing = channel.incoming(kBulkLane);
  Buffer outgoing, incoming;
  std::unique_ptr<Carrier> carrier;
  std::string received;
};

struct CarrierPair {
  CarrierPair();

  // Runs the negotiation, gives each end its carrier if there is one, and returns each end's problem, or "".
  std::array<std::string, 2> negotiate(const rdma::Rendezvous& relays, const rdma::Rendezvous& workers);
  void useRdma(bool bulk = false, bool placing = false);

  template <typename Done>
  void stepUntil(Done done) {
    for (const auto deadline = hangDeadline(); !done();) {
      if (Clock::now() > deadline) throw std::runtime_error("the carriers hung");
      must(relay.step());
      must(worker.step());
    }
  }

  CarrierEnd relay, worker;
};

}  // namespace fargpu::test
