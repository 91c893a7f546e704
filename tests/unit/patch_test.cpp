#include "transport/wire/patch.h"

#include <gmock/gmock.h>

#include <random>

#include "transport/wire/codec.h"

namespace fargpu::wire {
namespace {

using Memory = std::vector<std::byte>;

// One end's copy, at address 0.
struct MirrorEnd {
  explicit MirrorEnd(std::size_t size) : live(size + 16), twin(size + 16) {}

  std::vector<Memory> changes(std::span<const Span> spans) {
    std::vector<Memory> patches;
    PatchWriter writer([&](Bytes patch) {
      patches.emplace_back(patch.begin(), patch.end());
      return true;
    });
    writer.exchange(spans, [&](Span span) { writer.addChanges(span, &live[span.address], &twin[span.address]); });
    return patches;
  }

  // Returns whether any byte had been changed here too.
  bool apply(const std::vector<Memory>& patches) {
    bool collided = false;
    for (Bytes patch : patches) {
      while (!patch.empty()) {
        const Run run = takeRun(patch);
        collided |= run.collides(&live[run.address], &twin[run.address]);
        run.applyTo(&twin[run.address], false);
        run.applyTo(&live[run.address], true);
      }
    }
    return collided;
  }

  Memory live, twin;
};

TEST(Patches, MergeWritesToDifferentBytesAtAnyAlignmentEvenWhenTheyCross) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const std::array spans{Span{random() % 8, 1 + random() % (round % 10 == 0 ? 300'000 : 700)}};
    const auto [start, size] = spans[0];
    MirrorEnd a(size), b(size);
    Memory expected(a.live.size());
    const unsigned choices = 2 + round % 7;
    for (std::size_t at = start; at < start + size; ++at) {
      const unsigned writer = round % 4 == 1 ? 0 : random() % choices;
      if (writer < 2) (writer == 0 ? a : b).live[at] = expected[at] = std::byte(1 + random() % 255);
    }
    const std::vector<Memory> fromA = a.changes(spans), fromB = b.changes(spans);
    for (const Memory& patch : fromA) EXPECT_LE(patch.size(), kMaxInlinePayload);
    EXPECT_FALSE(a.apply(fromB) || b.apply(fromA));
    ASSERT_TRUE(a.live == expected && b.live == expected) << round;
    EXPECT_TRUE(a.changes(spans).empty() && b.changes(spans).empty());
  }
}

TEST(Patches, ShowWhenBothSidesHaveChangedAByte) {
  const std::array spans{Span{0, 64}};
  MirrorEnd a(64), b(64);
  a.live[5] = b.live[6] = std::byte{1};
  EXPECT_FALSE(b.apply(a.changes(spans)));
  a.live[6] = std::byte{1};
  EXPECT_TRUE(b.apply(a.changes(spans)));
}

TEST(Patches, SendASmallSpanAfterTheLargerOnesThatItMayVouchFor) {
  HeldSpans held;
  for (const Span span : {Span{0, 4}, Span{64, 1000}, Span{4096, 100'000}, Span{5000, 100'000}}) held.add(span);
  MirrorEnd end(105'000);
  end.live[0] = end.live[64] = end.live[4096] = std::byte{1};
  std::vector<std::uint64_t> order;
  for (Bytes patch : end.changes(held.merged())) order.push_back(takeRun(patch).address);
  EXPECT_THAT(order, testing::ElementsAre(4096, 64, 0));
}

TEST(Patches, RefuseOneThatIsCutShort) {
  MirrorEnd end(64);
  end.live[5] = std::byte{1};
  const Memory patch = end.changes(std::array{Span{0, 64}}).at(0);
  for (std::size_t size = 1; size < patch.size(); ++size) {
    Bytes cut = Bytes(patch).first(size);
    EXPECT_THROW(takeRun(cut), Malformed) << size;
  }
}

}  // namespace
}  // namespace fargpu::wire
