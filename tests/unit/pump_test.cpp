#include "transport/link/pump.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <future>
#include <random>
#include <thread>

#include "tests/rdma/fabric.h"
#include "tests/support/expect.h"
#include "transport/base/local_socket.h"
#include "transport/rdma/rdma.h"
#include "transport/ring/port.h"

namespace fargpu::test {
namespace {

using testing::HasSubstr;

constexpr std::size_t kRing = kRingBytes[kControlLane];

// Two streams, and a second descriptor for each one's socket, through which a test can meddle.
struct Connection {
  Connection() {
    int fds[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM, 0, fds) != 0) must<Ok>(Error::fromErrno("make a socket pair"));
    near = std::make_unique<Stream>(Fd(fds[0]));
    far = std::make_unique<Stream>(Fd(fds[1]));
    nearTap = Fd(::dup(fds[0]));
    farTap = Fd(::dup(fds[1]));
  }

  // Returns how each end's handshake went.
  std::array<Status, 2> secure(const Secret& nearKey, const Secret& farKey) const {
    const auto shake = [](Stream& stream, const Fd& tap, Role role, const Secret& key) {
      Status done = stream.handshake(must(sharedKeySession(role, key)), hangDeadline());
      if (!done) ::shutdown(tap.get(), SHUT_RDWR);
      return done;
    };
    auto server = std::async(std::launch::async, [&] { return shake(*far, farTap, Role::kServer, farKey); });
    return {shake(*near, nearTap, Role::kClient, nearKey), server.get()};
  }

  std::unique_ptr<Stream> near, far;
  Fd nearTap, farTap;
};

// A pump with the port that a program would hold.
struct PumpedEnd {
  explicit PumpedEnd(std::unique_ptr<Stream> stream, std::array<Fd, 2> bell = must(localPair()))
      : port(channel, kControlLane, std::move(bell[0])),
        pump(channel, kControlLane, std::move(bell[1]), std::move(stream)) {}

  void write(std::string_view text) {
    copyBytes(port.space().data(), std::as_bytes(std::span(text)));
    port.commit(text.size());
  }
  std::string_view received() const {
    const Bytes bytes = port.received();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  std::string stepUntilItFails() {
    for (const auto deadline = hangDeadline(); Clock::now() < deadline;) {
      if (const Result<bool> moved = pump.step(); !moved) return moved.error().message;
    }
    return "(it went on)";
  }

  Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  Port port;
  Pump pump;
};

template <typename Done>
void stepUntil(PumpedEnd& a, PumpedEnd& b, Done done) {
  for (const auto deadline = hangDeadline(); !done();) {
    if (Clock::now() > deadline) throw std::runtime_error("the pumps hung");
    must(a.pump.step());
    must(b.pump.step());
  }
}

struct Link {
  const char* name;
  bool uring, encrypted, rdma = false;
};

class Pumps : public testing::TestWithParam<Link>, protected Connection {
 protected:
  void SetUp() override {
    const Link link = GetParam();
    if (link.rdma) return useRdma(link.encrypted);
    if (link.uring && describeCarrier() != "io_uring") GTEST_SKIP() << describeCarrier();
    if (link.uring || link.encrypted) {
      for (const Status& each : secure(key_, key_)) must(each);
    }
    if (!link.uring) return;
    near->startPumping(!link.encrypted);
    far->startPumping(!link.encrypted);
  }

  void sendFromFar(Bytes bytes) const { must(far->send(bytes, hangDeadline())); }

  // Why the pump refuses `segment`. None of its body may reach the program.
  std::string refusalOf(const Pump::Segment& segment) {
    PumpedEnd end(std::move(near));
    sendFromFar(bytesOf(std::array{segment, segment}));
    std::string refusal = end.stepUntilItFails();
    EXPECT_EQ(end.received(), "");
    return refusal;
  }

 private:
  void useRdma(bool encrypted) {
    SKIP_WITHOUT_FABRIC();
    for (const Status& each : secure(key_, key_)) must(each);
    const auto move = [&](Stream& stream, decltype(&rdma::connect) negotiate) {
      const auto send = [&](Bytes bytes) { return stream.send(bytes, hangDeadline()); };
      const auto receive = [&](MutableBytes bytes) { return stream.receive(bytes, hangDeadline()); };
      stream.startPumping(!encrypted, must(negotiate({stream.socket(), send, receive, hangDeadline()})));
    };
    auto accepted = std::async(std::launch::async, [&] { move(*far, rdma::accept); });
    move(*near, rdma::connect);
    accepted.get();
  }

  Secret key_{std::byte{1}};
};

TEST_P(Pumps, CarryBytesIntactBothWaysAcrossTheEndOfTheRing) {
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> words((2 * kRing + 12344) / sizeof(std::uint64_t));
  std::generate(words.begin(), words.end(), std::ref(random));
  const std::string_view text(reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]);

  PumpedEnd a(std::move(near)), b(std::move(far));
  const auto exchange = [&](PumpedEnd& end) {
    const std::size_t piece = random() % (random() % 2 == 0 ? 5000 : 400000);
    end.write(text.substr(end.port.written(), std::min(piece, end.port.space().size())));
    const std::string_view got = end.received();
    EXPECT_TRUE(got == text.substr(end.port.consumed(), got.size())) << "after byte " << end.port.consumed();
    end.port.consume(got.size());
    return end.port.consumed() == text.size();
  };
  stepUntil(a, b, [&] { return std::min(exchange(a), exchange(b)) || HasFailure(); });
}

TEST_P(Pumps, HoldTheSenderUntilTheReceiverConsumes) {
  PumpedEnd sender(std::move(near)), receiver(std::move(far));
  sender.write(std::string(kRing, 'x'));
  stepUntil(sender, receiver, [&] { return receiver.received().size() == kRing; });
  receiver.write("this carries an acknowledgement");
  stepUntil(sender, receiver, [&] { return !sender.received().empty(); });
  EXPECT_EQ(sender.port.space().size(), 0);

  receiver.port.consume(kRing / 4);
  stepUntil(sender, receiver, [&] { return !sender.port.space().empty(); });
  EXPECT_EQ(sender.port.space().size(), kRing / 4);
}

TEST_P(Pumps, ReadASegmentThatComesAByteAtATime) {
  PumpedEnd end(std::move(near));
  const Pump::Segment segment{.size = 2};
  for (const Bytes part : {bytesOf(segment), bytesAt("hi", 2)}) {
    for (const std::byte& byte : part) {
      sendFromFar(bytesOf(byte));
      must(end.pump.step());
    }
  }
  stepUntil(end, end, [&] { return end.received().size() >= 2; });
  EXPECT_EQ(end.received(), "hi");
}

TEST_P(Pumps, WakeFromSleepForTheProgramAndForTheNetwork) {
  PumpedEnd a(std::move(near)), b(std::move(far));
  const auto start = [](PumpedEnd& end) { return std::async(std::launch::async, [&] { return end.pump.run(); }); };
  const std::array running = {start(a), start(b)};
  const auto asleep = [](PumpedEnd& end) { return end.channel.pumpAsleep(kControlLane) != 0; };
  const auto deadline = hangDeadline();
  while (!(asleep(a) && asleep(b)) && Clock::now() < deadline) std::this_thread::yield();

  a.write("wake up");
  while (b.received().size() < 7 && Clock::now() < deadline) std::this_thread::yield();
  EXPECT_EQ(b.received(), "wake up");
  a.port.closeBell();
  b.port.closeBell();
}

TEST_P(Pumps, EndWhenTheProgramHasGone) {
  PumpedEnd end(std::move(near));
  end.port.closeBell();
  EXPECT_THAT(end.pump.run().message, HasSubstr("the program has gone"));
}

TEST_P(Pumps, DeliverAPeersLastWordsAndThenReportItsEnd) {
  PumpedEnd end(std::move(near));
  sendFromFar(bytesOf(Pump::Segment{.size = 3}));
  sendFromFar(bytesAt("bye", 3));
  ::shutdown(farTap.get(), SHUT_RDWR);
  EXPECT_THAT(end.stepUntilItFails(), HasSubstr("closed"));
  EXPECT_EQ(end.received(), "bye");
}

TEST_P(Pumps, RefuseASegmentOutOfSequence) {
  EXPECT_THAT(refusalOf({.position = 8, .size = 8}), HasSubstr("malformed frame: out of sequence"));
}

TEST_P(Pumps, RefuseASegmentLargerThanItsCredit) {
  EXPECT_THAT(refusalOf({.size = kRing + 1}), HasSubstr("malformed frame: larger than the space granted"));
}

TEST_P(Pumps, RefuseAnAcknowledgementOfBytesNeverSent) {
  EXPECT_THAT(refusalOf({.acknowledged = 1, .size = 8}), HasSubstr("malformed frame: acknowledges"));
}

TEST_P(Pumps, RefuseAnAcknowledgementThatGoesBack) {
  PumpedEnd end(std::move(near));
  end.write("12345678");
  must(end.pump.step());
  sendFromFar(bytesOf(std::array{Pump::Segment{.acknowledged = 8}, Pump::Segment{.acknowledged = 4}}));
  EXPECT_THAT(end.stepUntilItFails(), HasSubstr("malformed frame: acknowledges"));
}

TEST_P(Pumps, RefuseAProgramThatClaimsMoreThanARing) {
  PumpedEnd end(std::move(near));
  end.channel.outgoing(kControlLane).written() = kRing + 1;
  EXPECT_THAT(problemOf(end.pump.step()), HasSubstr("overwrote its rings"));
}

TEST_P(Pumps, RefuseAProgramThatTakesBackWhatWasSent) {
  PumpedEnd end(std::move(near));
  end.write("12345678");
  must(end.pump.step());
  end.channel.outgoing(kControlLane).written() = 4;
  EXPECT_THAT(problemOf(end.pump.step()), HasSubstr("overwrote its rings"));
}

TEST_P(Pumps, RefuseAProgramThatConsumesWhatNeverCame) {
  PumpedEnd end(std::move(near));
  end.port.consume(kRing / 2);
  EXPECT_THAT(problemOf(end.pump.step()), HasSubstr("overwrote its rings"));
}

INSTANTIATE_TEST_SUITE_P(Links, Pumps,
                         testing::Values(Link{"PlainCleartext", false, false}, Link{"PlainTls", false, true},
                                         Link{"UringCleartext", true, false}, Link{"UringTls", true, true},
                                         Link{"RdmaCleartext", false, false, true}, Link{"RdmaTls", false, true, true}),
                         kByName);

TEST(Tls, RefusesBytesThatWereChangedOnTheWay) {
  Connection connection;
  const Secret key{};
  for (const Status& each : connection.secure(key, key)) must(each);
  must(connection.far->send(bytesOf(std::array{Pump::Segment{.size = sizeof(Pump::Segment)}, Pump::Segment{}}),
                            hangDeadline()));
  std::array<char, 256> record{};
  const ssize_t size = ::recv(connection.nearTap.get(), record.data(), record.size(), 0);
  ASSERT_GT(size, 40);
  record[40] ^= 1;
  ASSERT_EQ(::send(connection.farTap.get(), record.data(), size, 0), size);

  PumpedEnd end(std::move(connection.near));
  EXPECT_THAT(end.stepUntilItFails(), HasSubstr("cannot decrypt"));
  EXPECT_EQ(end.received(), "");
}

TEST(Tls, RefusesAPeerWithAnotherSessionKey) {
  const auto [client, server] = Connection().secure(Secret{std::byte{1}}, Secret{std::byte{2}});
  EXPECT_FALSE(client);
  EXPECT_THAT(problemOf(server), HasSubstr("cannot start TLS"));
}

TEST(Tls, ALaneRefusesAServerThatHasACertificateButNotTheKey) {
  const Connection connection;
  const HostKey impostor = must(HostKey::generate());
  auto server = std::async(std::launch::async,
                           [&] { return connection.far->handshake(must(impostor.acceptSession()), hangDeadline()); });
  const Secret key{};
  EXPECT_THAT(problemOf(connection.near->handshake(must(sharedKeySession(Role::kClient, key)), hangDeadline())),
              HasSubstr("certificate verify failed"));
  ::shutdown(connection.nearTap.get(), SHUT_RDWR);
  EXPECT_FALSE(server.get());
}

TEST(Rings, CannotBeResizedUnderThoseWhoMapThem) {
  const Fd memory = must(Channel::createMemory());
  EXPECT_EQ(::ftruncate(memory.get(), 0), -1);
  EXPECT_EQ(errno, EPERM);
}

TEST(Rings, KeepTheFirstReasonForFailing) {
  const Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  channel.fail("the cause");
  channel.fail("a consequence");
  EXPECT_TRUE(channel.failed());
  EXPECT_EQ(channel.failure(), "the cause");
}

// A worker that has posted a download goes on to other things, so nothing would end a nap.
TEST(BulkPump, SleepsSoThatAnyCommitWakesIt) {
  const Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  Connection connection;
  std::array<Fd, 2> bell = must(localPair());
  Pump pump(channel, kBulkLane, std::move(bell[1]), std::move(connection.near));
  channel.setNeighbour(Channel::kRunning);
  const std::jthread running([&] { pump.run(); });

  std::uint32_t state = kPumpAwake;
  for (const auto deadline = hangDeadline(); state == kPumpAwake && Clock::now() < deadline;) {
    std::this_thread::yield();
    state = channel.pumpAsleep(kBulkLane);
  }
  EXPECT_EQ(state, kPumpAsleep);
  bell[0] = Fd();
}

}  // namespace
}  // namespace fargpu::test
