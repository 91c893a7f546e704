#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

// One machine stands for two hosts, which differ in how many GPUs they grant.
class SeveralHosts : public SystemTest {
 protected:
  SeveralHosts() {
    serve();
    mustRun(onClient({"pair", "--name", "small", invite({"--gpus", "0"}, "alice").text()}));
  }

  void pairLarge(const Words& options) { mustRun(onClient(Words{"pair", invite({}, "bob").text()} + options)); }
  Outcome devices(const Words& options = {}) { return run(scenario({"devices"}, options)); }
  static auto AreTheSmallHosts() { return SucceedsWith("devices: 0\n"); }
  static auto AreTheLargeHosts() { return SucceedsWith("devices: 0 1\n"); }
};

TEST_F(SeveralHosts, TheOnlyOneNeedsNoName) { EXPECT_THAT(devices(), AreTheSmallHosts()); }

TEST_F(SeveralHosts, TheOneWithoutANameIsTheDefault) {
  pairLarge({});
  EXPECT_THAT(devices(), AreTheLargeHosts());
  EXPECT_THAT(devices({"--host", "small"}), AreTheSmallHosts());
  EXPECT_THAT(devices({"--host", "smal"}), FailsSaying("no host is paired as 'smal'; name one of default, small"));
  EXPECT_EQ(statusOf(onClient({}))["hosts"], (nlohmann::json{"default", "small"}));
}

TEST_F(SeveralHosts, AreChosenByFlagThenVariableThenFileAndNeverGuessed) {
  pairLarge({"--name", "large"});
  EXPECT_THAT(devices(), FailsSaying("several hosts are paired; name one of large, small"));
  EXPECT_THAT(mustRun(onClient({"status"})), HasSubstr("large, small; choose one"));
  writeFile(path("client/client.toml"), "host = 'large'\n");
  EXPECT_THAT(devices(), AreTheLargeHosts());
  clientPrefix = {"env", "FARGPU_HOST=small"};
  EXPECT_THAT(devices(), AreTheSmallHosts());
  EXPECT_THAT(devices({"--host", "large"}), AreTheLargeHosts());
}

TEST_F(SeveralHosts, UnpairForgetsOneEvenIfItsFileIsDamaged) {
  pairLarge({"--name", "large"});
  EXPECT_THAT(run(onClient({"unpair"})), FailsSaying("several hosts"));
  writeFile(path("client/hosts/small.toml"), "?");
  mustRun(onClient({"unpair", "small"}));
  EXPECT_THAT(devices(), AreTheLargeHosts());
  mustRun(onClient({"unpair"}));
  EXPECT_THAT(run(onClient({"unpair"})), FailsSaying("no host is paired"));
}

TEST_F(SeveralHosts, ANameCannotLeaveTheFolder) {
  EXPECT_THAT(run(onClient({"pair", "--name", "../other", invite({}, "bob").text()})), FailsSaying("cannot be a name"));
  EXPECT_THAT(run(onClient({"unpair", "../../host/invites/bob"})), FailsSaying("no host is paired as"));
}

}  // namespace
}  // namespace fargpu::test
