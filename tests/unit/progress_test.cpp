#include "driver-shim/core/progress.h"

#include <gmock/gmock.h>

namespace fargpu::shim {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// What is shown while `step` is added to the counts once in each `interval`.
std::vector<std::string> linesFor(Progress progress, int steps, Clock::duration interval, Progress::Counts step) {
  std::vector<std::string> lines;
  for (std::uint64_t i = 1; i <= static_cast<std::uint64_t>(steps); ++i) {
    const auto time = Clock::time_point(1h) + static_cast<int>(i) * interval;
    if (auto line = progress.update({i * step.sent, i * step.received, i * step.requests}, time))
      lines.push_back(*line);
  }
  return lines;
}

TEST(Progress, IsSilentForTwoSeconds) { EXPECT_THAT(linesFor({}, 20, 100ms, {.sent = 1'000'000}), IsEmpty()); }

TEST(Progress, TellsOfManyCopiesAsOneTransfer) {
  EXPECT_THAT(linesFor({}, 60, 100ms, {.sent = 1'000'000, .requests = 3}),
              ElementsAre("sent 21 MB so far, at 10.5 MB/s", "sent 51 MB so far, at 10.2 MB/s"));
}

TEST(Progress, SaysHowLongALargeCopyHasToGo) {
  Progress progress;
  progress.expect({}, 126'000'000);
  EXPECT_THAT(linesFor(progress, 30, 100ms, {.received = 1'000'000}),
              ElementsAre("received 21 MB so far, at 10.5 MB/s; this copy has about 10 s to go"));
}

TEST(Progress, IsSilentAboutATrainingLoopAndAboutCopiesFarApart) {
  EXPECT_THAT(linesFor({}, 100, 100ms, {.sent = 10'000'000, .requests = 2000}), IsEmpty());
  EXPECT_THAT(linesFor({}, 10, 3s, {.sent = 10'000'000}), IsEmpty());
}

}  // namespace
}  // namespace fargpu::shim
