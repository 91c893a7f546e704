// What counts against an invite's limits besides plain allocations, and the bounds on one session.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Counting : public SystemTest {};

MATCHER_P(Explains, cause, "") { return arg.err.find(cause) != std::string::npos; }

// On the software device a context is reckoned at 76 MiB.
TEST_F(Counting, TheFirstContextIsFreeAndOthersAreNot) {
  serveAndPair({"--memory", "200M"});
  EXPECT_THAT(run(scenario({"memory", "contexts=3", "memory", "give-back", "memory"})),
              AllOf(SucceedsWith("200 of 200 MiB free\n2 CUDA_ERROR_OUT_OF_MEMORY\n48 of 200 MiB free\n"
                                 "124 of 200 MiB free\n"),
                    Explains("limit of 200 MiB of GPU memory leaves no room for another context")));
}

// It has 6,144 threads, and the first KiB of each stack is part of the context.
TEST_F(Counting, AKernelWithALargeFrameNeedsRoomForItsStacks) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(run(scenario({"frame=17408", "frame=9216", "memory"})),
              AllOf(SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\n16 of 64 MiB free\n"),
                    Explains("no room for a kernel's stacks")));
}

// The first 8 MiB of the heap are part of the context too.
TEST_F(Counting, ALargerHeapOrStackCountsUntilItIsMadeSmaller) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(run(scenario({"heap=73", "heap=48", "memory", "stack=9216", "heap=8", "stack=9216", "memory"})),
              AllOf(SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\n24 of 64 MiB free\nCUDA_ERROR_OUT_OF_MEMORY\n"
                                 "CUDA_SUCCESS\nCUDA_SUCCESS\n16 of 64 MiB free\n"),
                    Explains("no room for a stack, heap or printf buffer")));
}

TEST_F(Counting, AGraphThatWouldPassTheLimitNeverRuns) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(run(scenario({"graph-of-two=40", "graph-of-two=30", "memory"})),
              SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\ndid not run\nCUDA_SUCCESS\nran\n3 of 64 MiB free\n"));
}

TEST_F(Counting, APoolsReserveCountsUntilItsOwnProgramNeedsTheRoom) {
  serveAndPair({"--memory", "64M"});
  Process hoarder(scenario({"hoard=48", "pause", "allocate=64"}));
  hoarder.awaitLine("paused");
  EXPECT_THAT(run(scenario({"memory", "allocate=32"})), SucceedsWith("16 of 64 MiB free\nCUDA_ERROR_OUT_OF_MEMORY\n"));
  host().awaitLine("session in process");
  EXPECT_THAT(hoarder.finish(), SucceedsWith("paused\nCUDA_SUCCESS\n"));
}

TEST_F(Counting, APoolUsesItsOwnReserveAgain) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(run(scenario({"hoard=48", "hoard=64", "hoard=32", "memory"})), SucceedsWith("0 of 64 MiB free\n"));
}

TEST_F(Counting, WhatAPoolReturnsAtASynchronisationIsFreeForOtherPrograms) {
  serveAndPair({"--memory", "64M"});
  Process first(scenario({"allocate-by-async=48", "give-back", "pause"}));
  first.awaitLine("paused");
  EXPECT_THAT(run(scenario({"memory"})), SucceedsWith("64 of 64 MiB free\n"));
}

TEST_F(Counting, AFreeThatHasNotFinishedLeavesNoRoomForAnotherStream) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(run(scenario({"allocate-behind-a-free=40", "allocate=60"})),
              SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\n"));
}

TEST_F(Counting, PinnedMemoryThatKernelsReachIsLimitedOverAllPrograms) {
  serveAndPair({"--pinned", "16M"});
  Process first(scenario({"reach-pinned=12", "pause", "give-back", "reach-pinned=16"}));
  first.awaitLine("paused");
  EXPECT_THAT(run(scenario({"reach-pinned=5", "fold-pinned=4"})),
              AllOf(SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\n"), Explains("only 16 MiB of pinned memory")));
  host().awaitLine("session in process");
  EXPECT_THAT(first.finish(), SucceedsWith("CUDA_SUCCESS\npaused\nCUDA_SUCCESS\n"));
}

TEST_F(Counting, CopiesAndManagedMemoryNeedNoneOfThePinnedLimit) {
  serveAndPair({"--pinned", "1M"});
  EXPECT_THAT(run(scenario({"copy-pinned=8", "relay-pinned=8", "fold-managed=8", "compute"})), Computes());
}

TEST_F(Counting, ContextsAreBoundedWithNoLimitSet) {
  serveAndPair();
  EXPECT_THAT(run(scenario({"contexts=300", "give-back", "contexts=1"})),
              AllOf(SucceedsWith("255 CUDA_ERROR_OUT_OF_MEMORY\n1 CUDA_SUCCESS\n"), Explains("256 contexts at once")));
}

// The program starts with a context, a module and two functions.
TEST_F(Counting, HandlesAreBoundedWithNoLimitSet) {
  hangTime *= 3;
  serveAndPair();
  EXPECT_THAT(run(scenario({"events=1048570", "graphs=3"})),
              AllOf(SucceedsWith("2 CUDA_ERROR_OUT_OF_MEMORY\n"), Explains("1048576 handles at once")));
}

}  // namespace
}  // namespace fargpu::test
