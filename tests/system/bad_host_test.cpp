#include "tests/support/fake_host.h"
#include "tests/system/system_test.h"
#include "transport/wire/cuda_api.h"

namespace fargpu::test {
namespace {

using Kind = wire::NoticeHeader::Kind;

class BadHost : public SystemTest {
 protected:
  Outcome runAgainst(wire::Message turnsAt, const FakeHost::Misbehave& misbehave) {
    const FakeHost fake(turnsAt, misbehave);
    storePairing(fake.invite());
    return run(scenario({"download-word"}));
  }

  // The program's download of 4 bytes is answered with `notices`, each under its ticket.
  Outcome runWithAnswer(const std::vector<std::pair<wire::NoticeHeader, std::string>>& notices) {
    return runAgainst(wire::Message::DOWNLOAD, [&](RawLane& lane, std::uint32_t ticket) {
      std::string bytes;
      for (auto [header, body] : notices) {
        header.ticket += ticket;
        bytes += notice(header, body);
      }
      lane.send(bytes);
    });
  }

  static auto LosesTheSession(const char* cause) {
    return AllOf(FailsSaying("malformed frame"), FailsSaying(cause), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE"));
  }
};

TEST_F(BadHost, TheFakeIsAcceptedWhenItBehaves) {
  EXPECT_THAT(runWithAnswer({{{.kind = Kind::kData}, "1234"}, {{.kind = Kind::kReply}, ""}}), SucceedsWith(""));
}

TEST_F(BadHost, ABadSegmentEndsTheSession) {
  EXPECT_THAT(runAgainst(wire::Message::DOWNLOAD, [](RawLane& lane, auto) { lane.sendSegment({.position = 1}); }),
              LosesTheSession("out of sequence"));
}

TEST_F(BadHost, AnOversizedNoticeEndsTheSession) {
  EXPECT_THAT(runWithAnswer({{{.bodyBytes = UINT32_MAX}, ""}}), LosesTheSession("too large"));
}

TEST_F(BadHost, ANoticeOfNoKnownKindEndsTheSession) {
  EXPECT_THAT(runWithAnswer({{{.kind = Kind{999}}, ""}}), LosesTheSession("no known kind"));
}

TEST_F(BadHost, AReplyToNoRequestEndsTheSession) {
  EXPECT_THAT(runWithAnswer({{{.ticket = 7}, ""}}), LosesTheSession("answers no request"));
}

TEST_F(BadHost, ADownloadThatIsTooLongEndsTheSession) {
  EXPECT_THAT(runWithAnswer({{{.kind = Kind::kData}, "12345"}, {{.kind = Kind::kReply}, ""}}),
              LosesTheSession("longer than was asked"));
}

TEST_F(BadHost, ADownloadThatIsTooShortEndsTheSession) {
  EXPECT_THAT(runWithAnswer({{{.kind = Kind::kData}, "123"}, {{.kind = Kind::kReply}, ""}}), LosesTheSession("short"));
}

TEST_F(BadHost, AReplyThatPointsOutsideItselfEndsTheSession) {
  const auto wild = [](RawLane& lane, std::uint32_t ticket) { lane.send(notice({.ticket = ticket}, wildPointer())); };
  for (const wire::Message message : {wire::Message::HELLO, wire::Message::INITIALIZE, wire::Message::ALLOCATE}) {
    EXPECT_THAT(runAgainst(message, wild), LosesTheSession("the GPU host"));
  }
}

TEST_F(BadHost, AQueuedCallsFailureIsLoggedAndComesOutOfTheNextWait) {
  constexpr wire::Id kContext = 2;  // The first after the primary one.
  const wire::NoticeHeader failure{.kind = Kind::kFailure,
                                   .call = wire::callOf(wire::Message::LAUNCH),
                                   .result = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
                                   .ticket = 99,
                                   .context = kContext};
  EXPECT_THAT(runWithAnswer({{failure, ""}, {{.kind = Kind::kData}, "1234"}, {{.kind = Kind::kReply}, ""}}),
              AllOf(FailsSaying("a queued launch failed"), GetsError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")));
}

TEST_F(BadHost, ItsFarewellIsShownButCannotDriveTheTerminal) {
  EXPECT_THAT(runWithAnswer({{{.kind = Kind::kFarewell}, "closing\x1b[2J\ntime"}}), FailsSaying("closing?[2J?time"));
}

}  // namespace
}  // namespace fargpu::test
