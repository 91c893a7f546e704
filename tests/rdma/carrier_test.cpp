#include <gmock/gmock.h>
#include <sys/socket.h>

#include <future>
#include <random>

#include "tests/rdma/carrier_pair.h"
#include "tests/rdma/fabric.h"
#include "transport/base/local_socket.h"

namespace fargpu::test {
namespace {

using testing::HasSubstr;

std::string noise(std::size_t size) {
  std::string text(size, '\0');
  fillRandom(std::as_writable_bytes(std::span(text)));
  return text;
}

struct Kind {
  enum Means : std::uint8_t { kPlain, kUring, kRdma };
  const char* name;
  Means means;
  bool bulk = false;
};

// What every carrier must do.
class Carriers : public testing::TestWithParam<Kind>, protected CarrierPair {
 protected:
  void SetUp() override {
    if (GetParam().means == Kind::kRdma) {
      SKIP_WITHOUT_FABRIC();
      return useRdma(GetParam().bulk);
    }
    for (CarrierEnd* end : {&relay, &worker}) {
      end->carrier = (GetParam().means == Kind::kUring ? uringCarrier : plainCarrier)(end->socket.get());
      if (!end->carrier) GTEST_SKIP() << describeCarrier();
    }
  }

  // Steps only when woken, so a lost wake-up hangs.
  template <typename Done>
  static void sleepUntil(CarrierEnd& end, Done done) {
    for (const auto deadline = hangDeadline(); !done();) {
      if (!must(end.step())) end.sleep(-1, hangTime);
      if (Clock::now() > deadline) throw std::runtime_error("a wake-up was lost");
    }
  }
};

TEST_P(Carriers, CarryBytesIntactBothWaysInPiecesOfEverySize) {
  const std::string text = noise(2 * kMiB + 12345);
  std::mt19937 random(1);
  std::array<std::size_t, 2> written{};
  stepUntil([&] {
    for (const int side : {0, 1}) {
      const std::size_t piece = random() % (std::size_t{2} << random() % 18);
      written[side] += (side == 0 ? relay : worker).write(std::string_view(text).substr(written[side], piece));
    }
    return relay.received.size() >= text.size() && worker.received.size() >= text.size();
  });
  EXPECT_TRUE(relay.received == text);
  EXPECT_TRUE(worker.received == text);
}

TEST_P(Carriers, LoseNothingWhenBothEndsSendManySmallPiecesAndNeitherReads) {
  const std::string text = noise(600);
  for (CarrierEnd* end : {&relay, &worker}) {
    for (const char& byte : text) {
      end->write({&byte, 1});
      must(end->carrier->advance(end->outgoing, end->incoming));
    }
  }
  stepUntil([&] { return relay.received.size() >= text.size() && worker.received.size() >= text.size(); });
  EXPECT_TRUE(relay.received == text);
  EXPECT_TRUE(worker.received == text);
}

TEST_P(Carriers, WakeASenderForRoomAndAReceiverForBytes) {
  const std::string text = noise(3 * kMiB);
  auto sending = std::async(std::launch::async, [&] {
    std::size_t written = 0;
    sleepUntil(relay, [&] {
      written += relay.write(std::string_view(text).substr(written));
      return !relay.received.empty();
    });
  });
  sleepUntil(worker, [&] { return worker.received.size() >= text.size(); });
  worker.write("thanks");
  sleepUntil(worker, [&] { return worker.outgoing.empty(); });
  sending.get();
  EXPECT_TRUE(worker.received == text);
}

TEST_P(Carriers, WakeForTheBellAndSayWhenItHangsUp) {
  std::array<Fd, 2> bell = must(localPair());
  ASSERT_EQ(::send(bell[0].get(), "", 1, 0), 1);
  EXPECT_TRUE(relay.sleep(bell[1].get(), std::nullopt));
  must(relay.step());
  bell[0] = Fd();
  bool there = true;
  for (int tries = 0; there && tries < 3; ++tries) {
    there = relay.sleep(bell[1].get(), std::nullopt);
    must(relay.step());
  }
  EXPECT_FALSE(there);
}

TEST_P(Carriers, DeliverAPeersLastWordsAndThenReportItsEnd) {
  worker.write("bye");
  sleepUntil(worker, [&] { return worker.outgoing.empty(); });
  worker.carrier.reset();
  worker.socket = Fd();
  EXPECT_THAT(relay.stepUntilItFails(), HasSubstr("closed"));
  EXPECT_EQ(relay.received, "bye");
}

TEST_P(Carriers, WakeWhenThePeersSocketHangsUp) {
  ::shutdown(worker.socket.get(), SHUT_RDWR);
  relay.sleep(-1, std::nullopt);
  EXPECT_THAT(relay.stepUntilItFails(), HasSubstr("closed"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, Carriers,
                         testing::Values(Kind{"Plain", Kind::kPlain}, Kind{"Uring", Kind::kUring},
                                         Kind{"RdmaControl", Kind::kRdma}, Kind{"RdmaBulk", Kind::kRdma, true}),
                         kByName);

class RdmaCarriers : public testing::Test, protected CarrierPair {
 protected:
  void SetUp() override { SKIP_WITHOUT_FABRIC(); }

  // Posts what the carrier itself never would.
  void postFromRelay(ibv_send_wr request, std::uint32_t size) {
    const Ring& ring = relay.outgoingRing;
    std::memset(ring.at(0), 'x', size);
    const ibv_mr* source = must(relay.queuePair().pin({ring.at(0), 128 * kKiB}, 0, 0));
    relay.queuePair().enqueue(request, {0, size, source->lkey});
    must(relay.queuePair().post());
  }
  static rdma::RdmaCarrier::Keys keysOf(const CarrierEnd& end) {
    return dynamic_cast<rdma::RdmaCarrier&>(*end.carrier).keys();
  }
};

TEST_F(RdmaCarriers, PlaceBytesAcrossTheEndOfTheRingBeforeWhatFollowsWithNoCopy) {
  useRdma(true, true);
  ASSERT_TRUE(relay.carrier->places());
  const std::string text = noise(kMiB + 77);
  const std::uint64_t start = 3 * relay.outgoingRing.capacity() - 1001;
  copyBytes(relay.outgoingRing.at(start), std::as_bytes(std::span(text)));
  for (std::size_t done = 0; done < text.size();) done += must(relay.carrier->place(start + done, text.size() - done));
  relay.write("!");
  stepUntil([&] { return !worker.received.empty(); });

  EXPECT_EQ(std::memcmp(worker.incomingRing.at(start), text.data(), text.size()), 0);
  for (const CarrierEnd* end : {&relay, &worker}) EXPECT_EQ(end->queuePair().counters().bytesCopied, 1);
  EXPECT_EQ(relay.queuePair().counters().posts, 2) << "the trial write, and then one batch";
}

TEST_F(RdmaCarriers, PlaceNothingWhileTheQueueIsFull) {
  useRdma(true, true);
  std::uint64_t position = 0;
  while (must(relay.carrier->place(position, 1)) == 1) ASSERT_LT(++position, 1000);
  stepUntil([&] { return must(relay.carrier->place(position, 1)) == 1; });
}

TEST_F(RdmaCarriers, SpendOneInlineRequestOnASmallMessageAndSignalFew) {
  useRdma();
  EXPECT_FALSE(relay.carrier->places());
  const rdma::Counters before = relay.queuePair().counters();
  for (std::size_t trip = 1; trip <= 128; ++trip) {
    relay.write("?");
    stepUntil([&] { return worker.received.size() == trip; });
    worker.write("!");
    stepUntil([&] { return relay.received.size() == trip; });
  }
  const rdma::Counters& after = relay.queuePair().counters();
  EXPECT_EQ(after.requests - before.requests, 128);
  EXPECT_EQ(after.inlined, 128);
  EXPECT_EQ(after.signalled - before.signalled, 4);
}

TEST_F(RdmaCarriers, RefuseCreditThatWasNeverUsed) {
  useRdma();
  ibv_send_wr request{.opcode = IBV_WR_SEND_WITH_IMM};
  request.imm_data = std::bit_cast<std::uint32_t>(rdma::RdmaCarrier::Credit{.receives = 1});
  postFromRelay(request, 1000);
  EXPECT_THAT(worker.stepUntilItFails(), HasSubstr("returns credit that was not used"));
  EXPECT_EQ(worker.received, "");
}

TEST_F(RdmaCarriers, RefuseAWriteLongerThanAnyThatACarrierMakes) {
  useRdma();
  ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
  request.wr.rdma = {0, keysOf(worker).inbox};
  postFromRelay(request, rdma::RdmaCarrier::kLongestWrite + 1);
  EXPECT_THAT(worker.stepUntilItFails(), HasSubstr("larger than the space granted"));
  EXPECT_EQ(worker.received, "");
}

TEST_F(RdmaCarriers, CannotWriteBeyondTheRing) {
  useRdma(true, true);
  ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE};
  request.wr.rdma = {keysOf(worker).ringBytes, keysOf(worker).ring};
  postFromRelay(request, 8);
  EXPECT_THAT(relay.stepUntilItFails(), HasSubstr("remote access error"));
  EXPECT_EQ(loadAt<std::uint64_t>(worker.incomingRing.at(0)), 0);
}

TEST_F(RdmaCarriers, CannotWriteWithAnotherLanesKey) {
  useRdma(true, true);
  CarrierPair other;
  other.useRdma(true, true);
  ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE};
  request.wr.rdma = {0, keysOf(other.worker).ring};
  postFromRelay(request, 8);
  EXPECT_THAT(relay.stepUntilItFails(), HasSubstr("remote access error"));
  EXPECT_EQ(loadAt<std::uint64_t>(other.worker.incomingRing.at(0)), 0);
}

TEST_F(RdmaCarriers, FreeEverythingWhenDestroyed) {
  useRdma(true, true);
  EXPECT_EQ(resourcesInUse("mr"), 8);
  relay.write(noise(100 * kKiB));
  must(relay.step());
  relay.carrier.reset();
  worker.carrier.reset();
  EXPECT_EQ(resourcesLeft(), "");
}

}  // namespace
}  // namespace fargpu::test
