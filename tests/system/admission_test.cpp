#include <regex>

#include "tests/support/server.h"
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Admitting : public SystemTest {
 protected:
  void expireInvite() {
    const auto record = path("host/invites/alice.toml");
    writeFile(record, std::regex_replace(readFile(record), std::regex("expires = \\d+"), "expires = 1"));
  }

  // Pairing fails, and so does a program whose pairing dates from a time when all was well.
  void expectRefusal(const Invite& invite, const std::string& cause) {
    const auto explains = AllOf(FailsSaying(cause), FailsSaying(invite.address.text()));
    EXPECT_THAT(run(onClient({"pair", invite.text()})), explains);
    EXPECT_FALSE(std::filesystem::exists(path("client/pairing.toml")));
    storePairing(invite);
    EXPECT_THAT(run(scenario({"compute"})), AllOf(explains, GetsError("CUDA_ERROR_NO_DEVICE")));
    EXPECT_THAT(run(onClient({"status"})),
                AllOf(FailsSaying("cannot be used"), testing::Field(&Outcome::out, HasSubstr(cause))));
  }
};

TEST_F(Admitting, AnInvitePipedIntoPairLetsAProgramRun) {
  serve();
  Process pair(onClient({"pair", "-"}));
  pair.tell(invite().text() + "\n");
  ASSERT_THAT(pair.finish(), SucceedsWith(""));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

TEST_F(Admitting, AHostThatIsDownIsAnErrorWithItsRemedy) {
  serve();
  const Invite valid = invite();
  host().stop(SIGKILL);
  expectRefusal(valid, "Connection refused; check that `fargpu serve` runs");
}

TEST_F(Admitting, AHostThatIsDownDoesNotTroubleAProgramThatUsesNoGpu) {
  serveAndPair();
  host().stop(SIGKILL);
  const Outcome outcome = run(scenario({}));
  EXPECT_THAT(outcome, SucceedsWith(""));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Admitting, AProgramWithNothingAttachedIsToldHowToStart) {
  EXPECT_THAT(run({"env", "-i", "FARGPU_NODE=" + path("absent").string(), SCENARIO_PROGRAM, "compute"}),
              AllOf(FailsSaying("run `fargpu attach` first"), GetsError("CUDA_ERROR_NO_DEVICE")));
}

TEST_F(Admitting, AWrongSecretIsRefusedAndStartsNoWorker) {
  serve();
  Invite wrong = invite();
  wrong.secret.back() ^= std::byte{1};
  expectRefusal(wrong, "secret is wrong");
  EXPECT_THAT(host().stop(SIGTERM).err, AllOf(HasSubstr("refused"), Not(HasSubstr("started a session"))));
}

TEST_F(Admitting, AnotherInvitesSecretIsRefused) {
  serve();
  Invite borrowed = invite();
  borrowed.secret = invite({}, "bob").secret;
  expectRefusal(borrowed, "secret is wrong");
}

TEST_F(Admitting, AHostWithAnotherKeyIsRefused) {
  serve();
  Invite wrong = invite();
  wrong.fingerprint.back() ^= std::byte{1};
  expectRefusal(wrong, "its key is not the one in the invite");
}

TEST_F(Admitting, AnInviteWorksUntilItExpires) {
  serve();
  const std::time_t before = std::time(nullptr);
  const Invite week = invite({"--expires", "7d"});
  EXPECT_THAT(statusOf(onHost({}))["invites"][0]["expires"].get<std::time_t>() - 7 * 86400,
              AllOf(testing::Ge(before), testing::Le(std::time(nullptr))));
  mustRun(onClient({"pair", week.text()}));
  std::filesystem::remove(path("client/pairing.toml"));

  expireInvite();
  expectRefusal(week, "the invite has expired");
}

TEST_F(Admitting, AnInviteThatReplacesAnExpiredOneRemovesItsFolder) {
  if (std::getenv("FARGPU_SANDBOX") != nullptr) GTEST_SKIP() << "FARGPU_SANDBOX is set, so workers may get no folder";
  serveAndPair();
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  EXPECT_FALSE(std::filesystem::is_empty(path("host/tenants")));
  expireInvite();
  invite();
  EXPECT_TRUE(std::filesystem::is_empty(path("host/tenants")));
}

TEST_F(Admitting, ARevokedInviteIsRefused) {
  serve();
  const Invite revoked = invite();
  mustRun(onHost({"revoke", "alice"}));
  expectRefusal(revoked, "revoked");
}

TEST_F(Admitting, RevokingEndsALiveSessionAndSaysWhy) {
  serveAndPair();
  Process program(scenario({"wait-for-ever"}));
  program.awaitLine("waiting");
  mustRun(onHost({"revoke", "alice"}));
  EXPECT_THAT(program.finish(), AllOf(FailsSaying("revoked"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
}

TEST_F(Admitting, APortThatIsNotFargpusIsNamedAsSuch) {
  const Server web([](const Fd& socket) {
    const std::string_view answer = "HTTP/1.1 400 Bad Request\r\n\r\n";
    sendAll(socket, std::as_bytes(std::span(answer)));
    awaitHangUp(socket);
  });
  expectRefusal({"alice", web.address()}, "check that this is the port of `fargpu serve`");
}

TEST_F(Admitting, APortThatHangsUpIsNamedAsNotFargpus) {
  const Server rude([](const Fd&) {});
  expectRefusal({"alice", rude.address()}, "check that this is the port of `fargpu serve`");
}

TEST_F(Admitting, ServeRefusesADriverThatItCannotLoad) {
  EXPECT_THAT(run(onHost({"serve", "--listen", "127.0.0.1:0", "--driver", path("absent.so")})),
              FailsSaying("absent.so"));
}

}  // namespace
}  // namespace fargpu::test
