#include "backend/listener/holdings.h"

#include <gmock/gmock.h>

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Gpu = Stock::Gpu;

// Two GPUs of 100 bytes, some time after the start.
class Reserving : public testing::Test {
 protected:
  Reserving() { gpus_ = {2, {worker::Gpu{.uuid = {'a'}, .memory = 100}, worker::Gpu{.uuid = {'b'}, .memory = 100}}}; }

  std::vector<Gpu> ask(const std::string& holder, const Reservation& wanted) {
    return holdings_.reserve({invite_, holder}, wanted, terms_, now_);
  }

  worker::Gpus gpus_;
  Holdings::Terms terms_{gpus_};
  std::string invite_ = "pool";
  Holdings holdings_{60s, {}};
  Clock::time_point now_{1min};
};

TEST_F(Reserving, NeverGivesOutMoreThanThereIsWhateverTheInvite) {
  EXPECT_THAT(ask("one", {{Reservation::kWholeGpu, 60}}), ElementsAre(Gpu{100, 100, 0}, Gpu{100, 60, 40}));
  invite_ = "another";
  EXPECT_THAT(ask("one", {{1, 41, 7}}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 0, 40}));
  EXPECT_THAT(ask("two", {{0, 40}}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 40, 0}));
  EXPECT_THAT(ask("two", {{0, 50}}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 40, 0}));
  EXPECT_THAT(ask("two", {}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 0, 40}));
}

TEST_F(Reserving, KeepsWithinTheInvitesMemory) {
  terms_.limit = 120;
  ask("one", {{100}});
  EXPECT_THAT(ask("two", {{0, 30}}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 0, 20}));
}

TEST_F(Reserving, LapsesAfterTheLeaseUnlessRepeated) {
  ask("silent", {{100, 100}});
  now_ += 60s;
  EXPECT_TRUE(holdings_.holds({invite_, "silent"}, gpus_, now_));
  now_ += 1s;
  EXPECT_THAT(ask("other", {{100}}), ElementsAre(Gpu{100, 100, 0}, Gpu{100, 0, 100}));
  EXPECT_THAT(ask("silent", {{100, 100}}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 100, 0}));
  EXPECT_FALSE(holdings_.holds({invite_, "silent"}, gpus_, now_));
}

TEST_F(Reserving, AfterAStartServesRunningPodsFirst) {
  now_ = {};
  EXPECT_THAT(ask("new", {.bytes = {100}, .grows = true}), ElementsAre(Gpu{100, 0, 0}, Gpu{100, 0, 0}));
  EXPECT_THAT(ask("old", {{100}}), ElementsAre(Gpu{100, 100, 0}, Gpu{100, 0, 0}));
}

TEST_F(Reserving, IgnoresAWordThatWasOvertaken) {
  ask("one", {.bytes = {100}, .run = 1, .serial = 8});
  EXPECT_EQ(ask("one", {.run = 1, .serial = 7})[0].held, 100);
  EXPECT_EQ(ask("one", {.run = 2, .serial = 1})[0].held, 0);
}

}  // namespace
}  // namespace fargpu::listener
