#include "transport/ring/processor.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "tests/support/expect.h"
#include "transport/ring/channel.h"

namespace fargpu::test {
namespace {

// Another process may move a thread, or take a turn, at any time. So what should happen gets several tries.
constexpr int kTries = 100, kWaitsInATry = 128;

cpu_set_t affinity() {
  cpu_set_t set{};
  ::sched_getaffinity(0, sizeof set, &set);
  return set;
}

void pinTo(std::uint32_t processor) {
  cpu_set_t set{};
  CPU_SET(processor - 1, &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

class Processors : public testing::Test {
 protected:
  void SetUp() override {
    for (std::uint32_t i = 0; i < CPU_SETSIZE; ++i) {
      if (CPU_ISSET(i, &allowed)) pumps = std::exchange(endpoints, i + 1);
    }
    if (pumps == 0) GTEST_SKIP() << "this needs two processors";
  }
  void TearDown() override { ::sched_setaffinity(0, sizeof allowed, &allowed); }

  static std::jthread strangerOn(std::uint32_t processor) {
    return std::jthread([processor](const std::stop_token& stop) {
      pinTo(processor);
      while (!stop.stop_requested()) ::sched_yield();
    });
  }

  void endpointWaits(int times) const {
    std::jthread([&] {
      pinTo(endpoints);
      for (int i = 0; i < times; ++i) {
        ::sched_yield();
        channel.noteEndpointsProcessor();
      }
    }).join();
  }

  bool pumpJoins() const {
    moveToProcessor(pumps);
    const bool apart = thisProcessor() == pumps;
    channel.joinEndpointIfCrowded();
    return apart && thisProcessor() == endpoints;
  }

  bool affinityIsAsBefore() const {
    const cpu_set_t now = affinity();
    return CPU_EQUAL(&now, &allowed);
  }

  const cpu_set_t allowed = affinity();
  const Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  std::uint32_t pumps = 0, endpoints = 0;
};

TEST_F(Processors, APumpJoinsAnEndpointThatSharesWithAStranger) {
  const std::jthread stranger = strangerOn(endpoints);
  bool joined = false;
  for (int i = 0; i < kTries && !joined; ++i) {
    endpointWaits(kWaitsInATry);
    joined = pumpJoins();
  }
  EXPECT_TRUE(joined);
  EXPECT_TRUE(affinityIsAsBefore());
}

TEST_F(Processors, APumpThatSharesWithAStrangerJoinsItsEndpoint) {
  endpointWaits(1);
  const std::jthread stranger = strangerOn(pumps);
  bool joined = false;
  for (int i = 0; i < kTries * kWaitsInATry && !joined; ++i) {
    ::sched_yield();
    joined = pumpJoins();
  }
  EXPECT_TRUE(joined);
  EXPECT_TRUE(affinityIsAsBefore());
}

// The number comes from the program's memory.
TEST_F(Processors, AThreadNeverLeavesItsAffinity) {
  pinTo(pumps);
  for (const std::uint32_t wanted : {endpoints, 0U, CPU_SETSIZE + 1U, ~0U}) {
    moveToProcessor(wanted);
    const cpu_set_t now = affinity();
    EXPECT_EQ(CPU_COUNT(&now), 1);
    EXPECT_EQ(thisProcessor(), pumps);
  }
}

TEST(Neighbours, AnEndpointThatWasAboutToSleepIsOwedATurn) {
  const Channel channel = must(Channel::map(must(Channel::createMemory()).get()));
  channel.setNeighbour(Channel::kWaiting);
  channel.wakeEndpoint();
  EXPECT_EQ(channel.neighbour(), Channel::kRunning);
}

}  // namespace
}  // namespace fargpu::test
