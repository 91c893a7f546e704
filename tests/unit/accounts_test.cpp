#include "backend/listener/accounts.h"

#include <gtest/gtest.h>

namespace fargpu::test {
namespace {

using Share = listener::Accounts::Share;
using enum worker::Charge::Kind;
using enum worker::Resource;

class Accounts : public testing::Test {
 protected:
  Share session(const Application& application = {.name = "alice"}) { return {accounts_, application, {100, 10, 2}}; }

  listener::Accounts accounts_;
};

TEST_F(Accounts, SessionsOfOneInviteShareItsLimit) {
  Share first = session(), second = session();
  EXPECT_TRUE(first.charge({.amount = 60}).granted);
  EXPECT_FALSE(second.charge({.amount = 41}).granted);
  EXPECT_TRUE(second.charge({.amount = 40}).granted);
  EXPECT_EQ(first.charge({.amount = 0}).available, 0);
}

TEST_F(Accounts, InvitesDoNotShare) {
  Share alice = session(), bob = session({.name = "bob"});
  EXPECT_TRUE(alice.charge({.amount = 100}).granted);
  EXPECT_TRUE(bob.charge({.amount = 100}).granted);
}

TEST_F(Accounts, ASessionsEndReturnsWhatItHeld) {
  EXPECT_TRUE(session().charge({.amount = 100}).granted);
  EXPECT_EQ(session().charge({.amount = 0}).available, 100);
}

TEST_F(Accounts, AWorkerCannotGiveBackWhatAnotherTook) {
  Share honest = session(), cheat = session();
  honest.charge({.amount = 70});
  cheat.charge({.amount = 10});
  EXPECT_EQ(cheat.charge({.amount = INT64_MIN}).available, 30);
}

TEST_F(Accounts, AHugeChargeDoesNotWrapAround) {
  Share share = session();
  share.charge({.amount = 1});
  EXPECT_FALSE(share.charge({.amount = INT64_MAX}).granted);
  EXPECT_EQ(share.charge({.amount = 0}).available, 99);
}

TEST_F(Accounts, ANodesLimitBindsItsOwnSessionsWithinTheInvites) {
  const Application onFirst{.name = "alice", .node = 1, .nodeMemory = 60};
  Share first = session(onFirst), sibling = session(onFirst);
  Share other = session({.name = "alice", .node = 2, .nodeMemory = 60});
  EXPECT_EQ(first.limits()[kGpuMemory], 60);
  first.charge({.amount = 50});
  EXPECT_EQ(sibling.charge({.amount = 0}).available, 10);
  EXPECT_EQ(other.charge({.amount = 0}).available, 50);
}

TEST_F(Accounts, ANodeCannotRaiseTheInvitesLimit) {
  Share share = session({.name = "alice", .nodeMemory = 1000});
  EXPECT_EQ(share.limits()[kGpuMemory], 100);
  EXPECT_FALSE(share.charge({.amount = 101}).granted);
}

TEST_F(Accounts, EachResourceHasItsOwnLimit) {
  Share first = session(), second = session();
  EXPECT_TRUE(first.charge({kTake, kPinnedMemory, 10}).granted);
  EXPECT_FALSE(second.charge({kTake, kPinnedMemory, 1}).granted);
  EXPECT_EQ(second.charge({kTake, kPrograms, 1}).available, 1);
  EXPECT_EQ(second.charge({}).available, 100);
  EXPECT_FALSE(second.charge({kTake, kResourceCount, 1}).granted);
}

TEST_F(Accounts, WhatIsOwedCannotBeRefusedAndStopsAllElse) {
  Share debtor = session(), other = session();
  EXPECT_EQ(debtor.charge({kOwe, kGpuMemory, 130}).available, -30);
  EXPECT_FALSE(other.charge({.amount = 1}).granted);
  EXPECT_FALSE(debtor.charge({kOwe, kGpuMemory, INT64_MAX}).granted);
  EXPECT_EQ(debtor.charge({.amount = -40}).available, 10);
}

TEST_F(Accounts, SharedMemoryCountsOnceUntilItsLastHolderLetsGo) {
  Share exporter = session(), importer = session();
  exporter.charge({.amount = 70});
  EXPECT_EQ(exporter.charge({kPublish, kGpuMemory, 70, 5}).available, 30);
  EXPECT_TRUE(importer.charge({kJoin, kGpuMemory, 70, 5}).granted);
  exporter.clear();
  EXPECT_EQ(importer.charge({}).available, 30);
  EXPECT_EQ(importer.charge({kLeave, kGpuMemory, 70, 5}).available, 100);
}

TEST_F(Accounts, ClaimsAreNoWayRoundTheLimit) {
  Share holder = session(), cheat = session();
  EXPECT_TRUE(holder.charge({kJoin, kGpuMemory, 70, 5}).granted);
  EXPECT_EQ(cheat.charge({kLeave, kGpuMemory, 70, 5}).available, 30);
  EXPECT_FALSE(cheat.charge({kJoin, kGpuMemory, 71, 5}).granted);
  EXPECT_FALSE(cheat.charge({kJoin, kGpuMemory, -70, 6}).granted);
  EXPECT_FALSE(cheat.charge({kPublish, kGpuMemory, 1, 7}).granted);
  EXPECT_EQ(cheat.charge({}).available, 30);
}

TEST_F(Accounts, AnImportCountsAgainstTheImportersNode) {
  Share exporter = session(), importer = session({.name = "alice", .node = 1, .nodeMemory = 60});
  exporter.charge({kJoin, kGpuMemory, 70, 5});
  EXPECT_FALSE(importer.charge({kJoin, kGpuMemory, 70, 5}).granted);
}

TEST_F(Accounts, AWorkerCannotGiveBackWhatNvmlFound) {
  Share share = session();
  share.setUnreported(40);
  EXPECT_EQ(share.charge({.amount = INT64_MIN}).available, 60);
  share.setUnreported(10);
  EXPECT_EQ(share.charge({}).available, 90);
}

TEST_F(Accounts, ThePeakCoversMemoryThatWasFreedWhileNvmlWasAsked) {
  Share share = session();
  share.charge({.amount = 80});
  share.charge({.amount = -60});
  EXPECT_EQ(share.takePeak(), 80);
  EXPECT_EQ(share.takePeak(), 20);
}

}  // namespace
}  // namespace fargpu::test
