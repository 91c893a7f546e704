#include "tests/support/proxy.h"
#include "tests/system/system_test.h"
#include "transport/link/carrier.h"

namespace fargpu::test {
namespace {

class Carriers : public SystemTest {};

TEST_F(Carriers, BothEndsUseIoUringWhereThereIsOne) {
  if (describeCarrier() != "io_uring") GTEST_SKIP() << describeCarrier();
  serveAndPair();
  const nlohmann::json status = statusOf(onClient({}));
  EXPECT_EQ(status["relay"]["carrier"], "io_uring");
  EXPECT_EQ(status["host"]["carrier"], "io_uring");
}

TEST_F(Carriers, ARelayWithoutIoUringUsesPlainSocketsAndSaysSo) {
  clientPrefix = {WITHOUT_IO_URING};
  serveAndPair();
  EXPECT_THAT(run(scenario({"compute", "download-pinned=9"})), Computes());
  EXPECT_THAT(mustRun(onClient({"status"})), testing::ContainsRegex("relay +plain sockets"));
}

TEST_F(Carriers, ABackendWithoutIoUringUsesPlainSocketsAndSaysSo) {
  hostPrefix = {WITHOUT_IO_URING};
  serveAndPair();
  EXPECT_THAT(run(scenario({"compute", "download-pinned=9"})), Computes());
  EXPECT_THAT(mustRun(onClient({"status"})), testing::ContainsRegex("backend +plain sockets"));
  EXPECT_THAT(statusOf(onHost({}))["serving"]["carrier"], HasSubstr("plain sockets"));
}

class Encryption : public SystemTest {
 protected:
  // In how many of the four directions of the two lanes a text that the program copies can be read.
  std::size_t sightings(const Words& pairOptions) {
    serve({"--allow-cleartext"});
    Proxy proxy(hostAddress());
    const Invite made = invite({"--address", proxy.address().text()});
    mustRun(onClient(Words{"pair", made.text()} + pairOptions));
    EXPECT_THAT(run(scenario({"send-text=a private marker"})), SucceedsWith(""));
    EXPECT_EQ(proxy.timesSeen({reinterpret_cast<const char*>(made.secret.data()), made.secret.size()}), 0);
    return proxy.timesSeen("a private marker");
  }
};

TEST_F(Encryption, HidesTheProgramsDataEvenIfTheHostWouldAllowCleartext) { EXPECT_EQ(sightings({}), 0); }

TEST_F(Encryption, IsOffForDataButNotForTheSecretWhenBothEndsAgree) { EXPECT_EQ(sightings({"--cleartext"}), 4); }

TEST_F(Encryption, CannotBeTurnedOffByTheClientAlone) {
  serve();
  EXPECT_THAT(run(onClient({"pair", "--cleartext", invite().text()})), FailsSaying("--allow-cleartext"));
}

TEST_F(Encryption, BeingOffDoesNotTurnAuthenticationOff) {
  serve({"--allow-cleartext"});
  Invite wrong = invite();
  wrong.secret = {};
  EXPECT_THAT(run(onClient({"pair", "--cleartext", wrong.text()})), FailsSaying("secret is wrong"));
}

}  // namespace
}  // namespace fargpu::test
