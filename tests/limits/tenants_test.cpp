// What programs of one invite share, and those of two do not.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Tenants : public SystemTest {};

TEST_F(Tenants, OneThatRunsOutOfMemoryTroublesNoOther) {
  serveAndPair({"--memory", "64M"});
  Process hungry(scenario({"allocate=64", "allocate=1", "pause", "free", "compute"}));
  hungry.awaitLine("paused");
  storePairing(invite({"--memory", "64M"}, "bob"));
  EXPECT_THAT(run(scenario({"memory", "compute"})), SucceedsWith("64 of 64 MiB free\ncomputed\n"));
  EXPECT_THAT(mustRun(onClient({"smi"})), AllOf(HasSubstr(" 0MiB / 64MiB"), Not(HasSubstr("64MiB / 64MiB"))));
  EXPECT_THAT(hungry.finish(), SucceedsWith("CUDA_SUCCESS\nCUDA_ERROR_OUT_OF_MEMORY\npaused\ncomputed\n"));
}

// A program gets its own blocks back as they were, which shows that a mark would be seen.
TEST_F(Tenants, NeverFindEachOthersBytesInFreshMemory) {
  Words steps;
  std::string clean;
  for (const char* allocator : {"plain", "pitch", "async", "pool", "managed", "virtual", "graph", "library"}) {
    steps.push_back(std::string("mark=") + allocator);
    clean += "0 marked\n";
  }
  serveAndPair();
  Process alice(scenario(steps + Words(4, "mark=plain") + Words{"pause"}));
  alice.awaitLine("paused");
  storePairing(invite({}, "bob"));
  EXPECT_THAT(run(scenario(steps)), SucceedsWith(clean));
  EXPECT_THAT(alice.stop(SIGKILL).out, HasSubstr("2097152 marked"));
  storePairing(invite({}, "carol"));
  EXPECT_THAT(run(scenario(steps)), SucceedsWith(clean));
}

class SharedHandles : public SystemTest, public testing::WithParamInterface<std::string> {
 protected:
  Outcome import(const std::string& handle) {
    Process importer(scenario({"import=" + GetParam()}));
    importer.tell(handle + "\n");
    return importer.finish();
  }
};

TEST_P(SharedHandles, OpenUnderTheirOwnInviteAndNoOther) {
  serveAndPair();
  Process exporter(scenario({"export=" + GetParam(), "pause"}));
  const std::string handle = exporter.awaitLine("handle ");
  EXPECT_THAT(import(handle), SucceedsWith("CUDA_SUCCESS\n"));
  storePairing(invite({}, "bob"));
  const Outcome refused = import(handle);
  EXPECT_THAT(refused.out, testing::StartsWith("CUDA_ERROR_INVALID_"));
  EXPECT_THAT(refused.err, HasSubstr("under the same invite"));
}

INSTANTIATE_TEST_SUITE_P(, SharedHandles, testing::Values("virtual", "pool", "memory", "event"),
                         [](const auto& instance) { return instance.param; });

class SharedMemory : public SharedHandles {};

TEST_P(SharedMemory, CountsOnceAndForAsLongAsAnyProgramHoldsIt) {
  serveAndPair({"--memory", "64M"});
  Process exporter(scenario({"export=" + GetParam(), "pause"}));
  const pid_t worker = awaitWorker();
  Process importer(scenario({"import=" + GetParam(), "memory", "pause", "memory"}));
  importer.tell(exporter.awaitLine("handle ") + "\n");
  importer.awaitLine("paused");
  exporter.finish();
  host().awaitLine("session in process " + std::to_string(worker));
  EXPECT_THAT(importer.finish(), SucceedsWith("CUDA_SUCCESS\n16 of 64 MiB free\npaused\n16 of 64 MiB free\n"));
}

INSTANTIATE_TEST_SUITE_P(, SharedMemory, testing::Values("virtual", "memory"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace fargpu::test
