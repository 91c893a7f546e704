#include <fcntl.h>

#include "tests/system/system_test.h"
#include "transport/cache/content_store.h"

namespace fargpu::test {
namespace {

// Loopback is too fast for anything to be remembered, so these fill the stores that a first session has made.
class CacheCommand : public SystemTest {
 protected:
  static ContentStore filled(const std::filesystem::path& file, std::size_t mebibytes) {
    ContentStore store(Fd(::open(file.c_str(), O_RDWR | O_CLOEXEC)));
    const std::vector<std::byte> content(mebibytes * kMiB, std::byte{7});
    must(store.add(sha256(content), content));
    return store;
  }

  std::filesystem::path storeInMemory() {
    for (const auto& each : std::filesystem::directory_iterator("/proc/" + std::to_string(host().pid()) + "/fd")) {
      std::error_code closed;
      if (std::filesystem::read_symlink(each, closed).string().starts_with("/memfd:fargpu-cache")) return each;
    }
    throw std::runtime_error("the host has no store in memory");
  }
};

TEST_F(CacheCommand, ListsAndClearsOneInvitesStores) {
  serveAndPair();
  mustRun(scenario({"init"}));
  const ContentStore modules = filled(path("host/cache/alice.modules"), 2), uploads = filled(storeInMemory(), 3);
  storePairing(invite({}, "bob"));
  mustRun(scenario({"init"}));
  const ContentStore bobs = filled(path("host/cache/bob.modules"), 1);
  EXPECT_THAT(mustRun(onHost({"cache"})), testing::ContainsRegex("alice +2.0 MiB +0.0 KiB +3.0 MiB\nbob +1.0 MiB"));

  mustRun(onHost({"cache", "--clear", "alice"}));
  EXPECT_THAT(modules.entries(), testing::IsEmpty());
  EXPECT_THAT(uploads.entries(), testing::IsEmpty());
  EXPECT_EQ(bobs.entries().size(), 1);
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

TEST_F(CacheCommand, ClearsTheDiskWhileNothingIsServed) {
  serve({"--cache-disk", "16M"});
  storePairing(invite());
  mustRun(scenario({"init"}));
  host().stop(SIGTERM);
  const ContentStore uploads = filled(path("host/cache/alice.data"), 3);
  EXPECT_THAT(run(onHost({"cache", "--clear"})).err, HasSubstr("cleared 3.0 MiB"));
  EXPECT_THAT(uploads.entries(), testing::IsEmpty());
  EXPECT_THAT(run(onHost({"cache", "--clear", "alcie"})), FailsSaying("no invite named alcie"));
}

}  // namespace
}  // namespace fargpu::test
