#include "transport/rdma/negotiation.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/rdma/carrier_pair.h"
#include "tests/rdma/fabric.h"
#include "tests/support/rig.h"

namespace fargpu::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Negotiation : public testing::Test, protected CarrierPair {
 protected:
  // The problem, which both ends must give. Afterwards TCP must go on.
  std::string refusal(const rdma::Rendezvous& relays, const rdma::Rendezvous& workers) {
    const auto [relaySays, workerSays] = negotiate(relays, workers);
    EXPECT_EQ(relaySays, workerSays);
    for (CarrierEnd* end : {&relay, &worker}) {
      end->carrier = plainCarrier(end->socket.get());
      end->write("in step");
    }
    stepUntil([&] { return relay.received.size() >= 7 && worker.received.size() >= 7; });
    EXPECT_EQ(relay.received + worker.received, "in stepin step");
    return relaySays;
  }
  std::string refusal() { return refusal(relay.rendezvous(), worker.rendezvous()); }

  // Changes the worker's offer on its way to the relay.
  rdma::Rendezvous relayHearing(std::function<void(rdma::Round&)> change) {
    rdma::Rendezvous rendezvous = relay.rendezvous();
    rendezvous.receive = [receive = rendezvous.receive, change = std::move(change)](MutableBytes bytes) {
      Status received = receive(bytes);
      auto round = loadAt<rdma::Round>(bytes.data());
      change(round);
      copyBytes(bytes.data(), bytesOf(round));
      return received;
    };
    return rendezvous;
  }
};

TEST_F(Negotiation, SaysThatThereIsNoDevice) {
  if (std::filesystem::exists("/sys/class/infiniband")) GTEST_SKIP() << "this machine may have an RDMA device";
  EXPECT_THAT(refusal(), HasSubstr("there is no RDMA device"));
  EXPECT_THAT(readFile("/proc/self/maps"), testing::Not(HasSubstr("libibverbs")));
}

class RdmaNegotiation : public Negotiation {
 protected:
  void SetUp() override { SKIP_WITHOUT_FABRIC(); }
};

TEST_F(RdmaNegotiation, FindsTheGidWhenTheFirstTwoAreUselessAndTcpIsOnAnotherInterface) {
  EXPECT_THAT(must(rdma::describe()), AllOf(HasSubstr("rxe0 port 1 (RoCE)"), HasSubstr("rxe1 port 1 (RoCE)")));
  for (const std::string device : {"rxe0", "rxe1"}) {
    const std::string gids = "/sys/class/infiniband/" + device + "/ports/1/gids/";
    ASSERT_THAT(readFile(gids + "0"), testing::StartsWith("fe80:"));
    ASSERT_THAT(readFile(gids + "1"), testing::StartsWith("0000:0000:0000:0000:0000:0000:0000:0000"));
  }
  const std::uint64_t before = bytesOnTheWire();
  useRdma();
  EXPECT_GT(bytesOnTheWire() - before, 8 * kKiB) << "the trial writes";
}

TEST_F(RdmaNegotiation, GoesOnToTheNextAddress) {
  const auto unreachableFirst = [](rdma::Round& offer) {
    offer.listeners[1] = offer.listeners[0];
    offer.listeners[0].address.s6_addr[15] = 99;  // On the guest's wire, where nobody has it.
  };
  EXPECT_THAT(negotiate(relayHearing(unreachableFirst), worker.rendezvous()), testing::ElementsAre("", ""));
}

TEST_F(RdmaNegotiation, RefusesAConnectionWithoutTheTicket) {
  const auto wrongTicket = [](rdma::Round& offer) { offer.ticket.back() ^= std::byte{1}; };
  EXPECT_THAT(refusal(relayHearing(wrongTicket), worker.rendezvous()), HasSubstr("Connection refused"));
  EXPECT_EQ(resourcesLeft(), "");
}

TEST_F(RdmaNegotiation, RefusesEndsWithDifferentBuffers) {
  EXPECT_THAT(refusal(relay.rendezvous(true, true), worker.rendezvous(true)), HasSubstr("disagree about the RDMA"));
}

TEST_F(RdmaNegotiation, SaysThatTheFabricDoesNotReachTheHost) {
  const WireFault fault = WireFault::cut();
  EXPECT_THAT(refusal(), AllOf(HasSubstr("does not reach the GPU host"), HasSubstr("192.0.2.1")));
  EXPECT_EQ(resourcesLeft(), "");
}

TEST_F(RdmaNegotiation, FindsThatTheMtusDiffer) {
  const WireFault fault = WireFault::unequalMtu();
  // Towards the narrow end, since the end that connects chooses the size.
  const auto onlyTheNarrowEnd = [](rdma::Round& offer) {
    if (offer.listeners[0].address.s6_addr[15] != 1) offer.listeners[0] = offer.listeners[1];
    offer.listeners[1] = {};
  };
  EXPECT_THAT(refusal(relayHearing(onlyTheNarrowEnd), worker.rendezvous()), HasSubstr("the same MTU"));
}

}  // namespace
}  // namespace fargpu::test
