#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

#include "tests/links/link_test.h"

namespace fargpu::test {
namespace {

using testing::Gt;
using testing::Lt;

constexpr std::size_t kWeightBytes = 48 * kMiB, kAlmostAll = kWeightBytes / 100 * 99, kAlmostNone = kWeightBytes / 50;

class Remembering : public OverALink {
 protected:
  Remembering() {
    std::mt19937_64 random(1);
    for (std::size_t at = 0; at < weights.size(); at += 8) copyBytes(&weights[at], bytesOf(random()));
  }

  // How many bytes go up to load the weights. The program reads them back, and compares.
  std::size_t bytesToLoad() {
    writeFile(path("weights"), weights);
    const std::size_t before = tellLink("")[0];
    mustRun(onClient({"run", LOAD_WEIGHTS, path("weights"), "--verify"}));
    return tellLink("")[0] - before;
  }

  std::string weights = std::string(kWeightBytes, '\0');
};

TEST_F(Remembering, WeightsAreSentOnceAndAChangedByteArrives) {
  serveOverTheLink();
  EXPECT_THAT(bytesToLoad(), Gt(kAlmostAll));
  EXPECT_THAT(bytesToLoad(), Lt(kAlmostNone));
  weights[kWeightBytes / 3] ^= 1;
  EXPECT_THAT(bytesToLoad(), Lt(kAlmostNone));
  EXPECT_FALSE(std::filesystem::exists(path("host/cache/alice.data")));
}

TEST_F(Remembering, IsApartForEachInviteEvenOfTheSameName) {
  serveOverTheLink();
  bytesToLoad();
  storePairing(invite({}, "bob"));
  EXPECT_THAT(bytesToLoad(), Gt(kAlmostAll));
  mustRun(onHost({"revoke", "bob"}));
  storePairing(invite({}, "bob"));
  EXPECT_THAT(bytesToLoad(), Gt(kAlmostAll));
}

TEST_F(Remembering, OnDiskOutlastsARestartAndADamagedEntryIsFetchedAgain) {
  serveOverTheLink({"--cache-disk", "1G"});
  bytesToLoad();
  host().stop(SIGTERM);
  std::string store = readFile(path("host/cache/alice.data"));
  store[store.size() / 2] ^= 1;
  writeFile(path("host/cache/alice.data"), store);
  serveOverTheLink({"--cache-disk", "1G"});
  const std::size_t mending = bytesToLoad();
  EXPECT_THAT(mending, Lt(kAlmostNone + 256 * kKiB));
  EXPECT_THAT(bytesToLoad(), Lt(mending - 128 * kKiB));
}

TEST_F(Remembering, StaysWithinItsLimitAndIsRightWhenItHasForgotten) {
  serveOverTheLink({"--cache-disk", "20M"});
  bytesToLoad();
  EXPECT_THAT(bytesToLoad(), Gt(kWeightBytes - 20 * kMiB));
  EXPECT_THAT(std::filesystem::file_size(path("host/cache/alice.data")), Lt(21 * kMiB));
}

TEST_F(Remembering, CanBeTurnedOff) {
  serveOverTheLink({"--no-cache"});
  bytesToLoad();
  EXPECT_THAT(bytesToLoad(), Gt(kAlmostAll));
  EXPECT_FALSE(std::filesystem::exists(path("host/cache")));
}

TEST_F(Remembering, CompressesBothWaysWhatCanBe) {
  serveOverTheLink();
  for (std::size_t at = 0; at < weights.size(); at += 64) std::fill_n(&weights[at + 8], 56, '\0');
  EXPECT_THAT(bytesToLoad(), Lt(kWeightBytes / 2));
  EXPECT_THAT(tellLink("")[1], Lt(kWeightBytes / 2));
}

TEST_F(Remembering, ALongTransferShowsProgressOnATerminalAlone) {
  serveOverTheLink({"--no-cache"});
  mustRun(clientPrefix + Words{"tc", "qdisc", "add", "dev", "tun0", "root", "tbf", "rate", "100mbit", "burst", "256kb",
                               "latency", "20ms"});
  writeFile(path("weights"), weights);
  const Words load = onClient({"run", LOAD_WEIGHTS, path("weights")});
  EXPECT_EQ(run(load).err, "");
  EXPECT_THAT(
      mustRun({"script", "--quiet", "--return", "--command", fmt::format("{}", fmt::join(load, " ")), "/dev/null"}),
      testing::ContainsRegex("fargpu: sent [0-9]+ MB so far, at"));
}

TEST_F(SystemTest, AFastLinkIsNotWorthRemembering) {
  serve({"--cache-disk", "1G"});
  storePairing(invite());
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  EXPECT_THAT(std::filesystem::file_size(path("host/cache/alice.data")), Lt(kKiB));
}

}  // namespace
}  // namespace fargpu::test
