#include "backend/listener/accounts.h"

#include <gtest/gtest.h>

namespace fargpu::test {
namespace {

using Share = listener::Accounts::Share;

class Accounts : public testing::Test {
 protected:
  Share session(const Application& application = {.name = "alice"}) { return {accounts_, application, 100}; }

  listener::Accounts accounts_;
};

TEST_F(Accounts, SessionsOfOneInviteShareItsLimit) {
  Share first = session(), second = session();
  EXPECT_TRUE(first.charge(60).granted);
  EXPECT_FALSE(second.charge(41).granted);
  EXPECT_TRUE(second.charge(40).granted);
  EXPECT_EQ(first.charge(0).available, 0);
}

TEST_F(Accounts, InvitesDoNotShare) {
  Share alice = session(), bob = session({.name = "bob"});
  EXPECT_TRUE(alice.charge(100).granted);
  EXPECT_TRUE(bob.charge(100).granted);
}

TEST_F(Accounts, ASessionsEndReturnsWhatItHeld) {
  EXPECT_TRUE(session().charge(100).granted);
  EXPECT_EQ(session().charge(0).available, 100);
}

TEST_F(Accounts, AWorkerCannotGiveBackWhatAnotherTook) {
  Share honest = session(), cheat = session();
  honest.charge(70);
  cheat.charge(10);
  EXPECT_EQ(cheat.charge(INT64_MIN).available, 30);
}

TEST_F(Accounts, AHugeChargeDoesNotWrapAround) {
  Share share = session();
  share.charge(1);
  EXPECT_FALSE(share.charge(INT64_MAX).granted);
  EXPECT_EQ(share.charge(0).available, 99);
}

TEST_F(Accounts, ANodesLimitBindsItsOwnSessionsWithinTheInvites) {
  const Application onFirst{.name = "alice", .node = 1, .nodeMemory = 60};
  Share first = session(onFirst), sibling = session(onFirst);
  Share other = session({.name = "alice", .node = 2, .nodeMemory = 60});
  EXPECT_EQ(first.limit(), 60);
  first.charge(50);
  EXPECT_EQ(sibling.charge(0).available, 10);
  EXPECT_EQ(other.charge(0).available, 50);
}

TEST_F(Accounts, ANodeCannotRaiseTheInvitesLimit) {
  Share share = session({.name = "alice", .nodeMemory = 1000});
  EXPECT_EQ(share.limit(), 100);
  EXPECT_FALSE(share.charge(101).granted);
}

}  // namespace
}  // namespace fargpu::test
