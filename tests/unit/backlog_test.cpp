#include "backend/worker/backlog.h"

#include <gmock/gmock.h>

namespace fargpu::test {
namespace {

using Header = wire::RequestHeader;
using testing::ElementsAre;
using testing::IsEmpty;
using Entry = worker::Backlog::Entry;

class Backlog : public testing::Test {
 protected:
  bool holds(const Header& request) { return backlog_.hold(bytesOf(request)); }

  // The tickets of those that may then run.
  std::vector<std::uint32_t> finish(Entry* entry) {
    ready_ = backlog_.finish(entry);
    std::vector<std::uint32_t> tickets(ready_.size());
    std::transform(ready_.begin(), ready_.end(), tickets.begin(), [](Entry* each) { return each->header.ticket; });
    return tickets;
  }

  // Expects the held requests to become ready one at a time, in the order of their tickets from 1.
  void expectRunInTurn(Entry* stalled, std::uint32_t count) {
    for (std::uint32_t ticket = 1; ticket <= count; ++ticket) {
      ASSERT_THAT(finish(ticket == 1 ? stalled : ready_[0]), ElementsAre(ticket));
    }
    EXPECT_THAT(finish(ready_[0]), IsEmpty());
    EXPECT_TRUE(backlog_.empty());
    EXPECT_EQ(backlog_.bytes(), 0);
  }

  worker::Backlog backlog_;
  std::vector<Entry*> ready_;
};

TEST_F(Backlog, HoldsAStalledStreamsRequestsAndReleasesThemInOrder) {
  Entry* stalled = backlog_.addStalled({.stream = 1});
  for (const std::uint32_t ticket : {1, 2, 3}) ASSERT_TRUE(holds({.ticket = ticket, .stream = 1}));
  EXPECT_EQ(backlog_.bytes(), 3 * sizeof(Header));
  expectRunInTurn(stalled, 3);
}

TEST_F(Backlog, LetsEveryOtherStreamAndEventPass) {
  backlog_.addStalled({.flags = Header::kBlockingStream | Header::kChangesEvent, .stream = 1, .events = {2}});
  for (wire::Id id = 3; id < 1000; ++id) {
    EXPECT_FALSE(holds({.flags = Header::kBlockingStream, .stream = id, .events = {id + 1000}})) << id;
  }
}

TEST_F(Backlog, HoldsWhatDependsOnAHeldRequestThroughAnEvent) {
  Entry* stalled = backlog_.addStalled({.stream = 1});
  ASSERT_TRUE(holds({.flags = Header::kChangesEvent, .ticket = 1, .stream = 1, .events = {9}}));
  ASSERT_TRUE(holds({.ticket = 2, .stream = 2, .events = {9, 9}}));
  ASSERT_TRUE(holds({.ticket = 3, .stream = 2}));
  expectRunInTurn(stalled, 3);
}

TEST_F(Backlog, WaitsForOneEventPassEachOtherButItsNextRecordPassesNone) {
  Entry* stalled = backlog_.addStalled({.stream = 1, .events = {9}});
  EXPECT_FALSE(holds({.stream = 2, .events = {9}}));
  ASSERT_TRUE(holds({.flags = Header::kChangesEvent, .ticket = 1, .stream = 3, .events = {9}}));
  expectRunInTurn(stalled, 1);
}

TEST_F(Backlog, TheLegacyStreamHoldsOnlyTheBlockingStreamsOfItsContext) {
  backlog_.addStalled({.flags = Header::kBlockingStream, .context = 1});
  EXPECT_FALSE(holds({.context = 1, .stream = 5}));
  EXPECT_FALSE(holds({.flags = Header::kBlockingStream, .context = 2, .stream = 6}));
  EXPECT_TRUE(holds({.flags = Header::kBlockingStream, .context = 1, .stream = 7}));
}

TEST_F(Backlog, TheLegacyStreamWaitsForEveryBlockingStream) {
  Entry* first = backlog_.addStalled({.flags = Header::kBlockingStream, .stream = 1});
  Entry* second = backlog_.addStalled({.flags = Header::kBlockingStream, .stream = 2});
  ASSERT_TRUE(holds({.flags = Header::kBlockingStream, .ticket = 1}));
  EXPECT_THAT(finish(second), IsEmpty());
  expectRunInTurn(first, 1);
}

TEST_F(Backlog, NothingPassesABarrierAndItPassesNothing) {
  Entry* stalled = backlog_.addStalled({.stream = 1});
  ASSERT_TRUE(holds({.flags = Header::kBarrier, .ticket = 1}));
  ASSERT_TRUE(holds({.ticket = 2}));
  expectRunInTurn(stalled, 2);
}

TEST_F(Backlog, ABarrierWaitsOnlyForItsOwnContext) {
  backlog_.addStalled({.context = 1, .stream = 3});
  EXPECT_FALSE(holds({.flags = Header::kBarrier, .context = 2}));
  EXPECT_TRUE(holds({.flags = Header::kBarrier, .context = 1}));
}

TEST_F(Backlog, AQueuedBarrierHoldsOtherContextsTooSinceTheyMayUseItsMemory) {
  backlog_.addStalled({.flags = Header::kBarrier, .context = 1});
  EXPECT_TRUE(holds({.context = 2, .stream = 3}));
}

TEST_F(Backlog, ABarrierForEveryContextWaitsForAllAndHoldsAll) {
  Entry* stalled = backlog_.addStalled({.context = 1, .stream = 4});
  ASSERT_TRUE(holds({.flags = Header::kBarrier | Header::kEveryContext, .ticket = 1, .context = 2}));
  ASSERT_TRUE(holds({.ticket = 2, .context = 3}));
  expectRunInTurn(stalled, 2);
}

TEST_F(Backlog, AThreadsWaitHoldsNothing) {
  backlog_.addStalled({.flags = Header::kWaited | Header::kBarrier});
  EXPECT_FALSE(holds({.stream = 1}));
}

TEST_F(Backlog, AWaitThatKeepsOrderHoldsItsStream) {
  backlog_.addStalled({.flags = Header::kWaited | Header::kKeepsOrder, .stream = 1});
  EXPECT_TRUE(holds({.stream = 1}));
}

TEST_F(Backlog, AWaitThatWasHeldRunsBesideWhatFollowedIt) {
  Entry* stalled = backlog_.addStalled({.stream = 1});
  ASSERT_TRUE(holds({.flags = Header::kWaited, .ticket = 1, .stream = 1}));
  ASSERT_TRUE(holds({.ticket = 2, .stream = 1}));
  EXPECT_THAT(finish(stalled), ElementsAre(1, 2));
}

TEST_F(Backlog, ARequestThatComesWhileAHeldOneRunsWaitsForIt) {
  Entry* stalled = backlog_.addStalled({.stream = 1});
  ASSERT_TRUE(holds({.ticket = 1, .stream = 1}));
  ASSERT_THAT(finish(stalled), ElementsAre(1));
  ASSERT_TRUE(holds({.ticket = 2, .stream = 1}));
  EXPECT_THAT(finish(ready_[0]), ElementsAre(2));
}

TEST_F(Backlog, BulkPayloadsKeepTheirOrderWhateverTheirFlagsSay) {
  constexpr std::uint32_t kBulk = wire::kMaxInlinePayload + 1;
  backlog_.addStalled({.flags = Header::kWaited, .payloadBytes = kBulk});
  EXPECT_TRUE(holds({.stream = 2, .payloadBytes = kBulk}));
}

}  // namespace
}  // namespace fargpu::test
