#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "transport/base/range_map.h"

namespace fargpu::test {
namespace {

class Ranges : public testing::Test {
 protected:
  Ranges() {
    map_.insert(100, 10, 'a');
    map_.insert(110, 10, 'b');
  }
  char at(std::uint64_t address, std::uint64_t size = 1) const {
    const auto* range = map_.find(address, size);
    return range != nullptr ? range->value : '-';
  }

  RangeMap<char> map_;
};

TEST_F(Ranges, HoldTheirFirstAndLastBytesAndNoOthers) {
  EXPECT_EQ((std::string{at(99), at(100), at(109), at(110), at(119), at(120)}), "-aabb-");
}

TEST_F(Ranges, DoNotHoldAStretchThatRunsIntoANeighbour) {
  EXPECT_EQ(at(105, 5), 'a');
  EXPECT_EQ(at(105, 6), '-');
}

TEST_F(Ranges, DoNotHoldAStretchThatWrapsAround) { EXPECT_EQ(at(105, UINT64_MAX - 2), '-'); }

TEST_F(Ranges, AreErasedOneAtATime) {
  map_.eraseIf([](const auto& range) { return range.value == 'b'; });
  EXPECT_EQ((std::string{at(100), at(110)}), "a-");
  map_.erase(100);
  EXPECT_EQ(at(100), '-');
}

TEST(RangeAllocator, TakesTheSmallestGapThatFits) {
  RangeAllocator space;
  space.give(0, 50);
  space.give(100, 20);
  EXPECT_EQ(space.take(15), 100);
  EXPECT_EQ(space.take(5), 115);
  EXPECT_EQ(space.take(51), std::nullopt);
  EXPECT_EQ(space.take(50), 0);
  EXPECT_EQ(space.take(1), std::nullopt);
}

TEST(RangeAllocator, MergesPiecesReturnedInAnyOrder) {
  std::array bases = {0, 10, 20, 30};
  do {
    RangeAllocator space;
    for (const int base : bases) space.give(base, 10);
    EXPECT_EQ(space.take(40), 0) << testing::PrintToString(bases);
    EXPECT_EQ(space.take(1), std::nullopt);
  } while (std::next_permutation(bases.begin(), bases.end()));
}

}  // namespace
}  // namespace fargpu::test
