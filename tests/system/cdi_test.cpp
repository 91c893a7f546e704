// What `fargpu cdi` writes and refuses. tests/containers/ gives its output to real engines.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

using Cdi = SystemTest;

TEST_F(Cdi, NamesEachNodeAndGivesTheFirstAsAll) {
  const Outcome outcome = run(onClient({"cdi", "--node", path("fargpu7"), "--node", path("lab"), "--output", "-"}));
  const auto spec = nlohmann::json::parse(outcome.out);
  std::map<std::string, std::string> nodes;
  for (const auto& device : spec["devices"]) {
    const auto& mount = device["containerEdits"]["mounts"][0];
    EXPECT_EQ(mount["containerPath"], "/dev/fargpu0");
    nodes[device["name"]] = mount["hostPath"];
  }
  EXPECT_EQ(nodes, (decltype(nodes){{"all", path("fargpu7")}, {"7", path("fargpu7")}, {"lab", path("lab")}}));
  EXPECT_EQ(spec["kind"], "fargpu.dev/gpu");
  EXPECT_FALSE(spec["containerEdits"].contains("env"));
  EXPECT_THAT(outcome.err, HasSubstr("lab is not attached"));
}

TEST_F(Cdi, WritesASpecThatAnyUserCanRead) {
  mustRun(onClient({"cdi", "--node", path("node"), "--output", path("cdi/fargpu.json")}));
  EXPECT_EQ(std::filesystem::status(path("cdi/fargpu.json")).permissions(), std::filesystem::perms{0644});
  EXPECT_EQ(readFile(path("cdi/fargpu.json")), mustRun(onClient({"cdi", "--node", path("node"), "--output", "-"})));
}

TEST_F(Cdi, RefusesWhatNoEngineCouldUse) {
  const auto cdi = [&](const Words& options) { return run(onClient(Words{"cdi"} + options)); };
  writeFile(path("file"), "text");
  EXPECT_THAT(cdi({"--node", path("file"), "--output", "-"}), FailsSaying("is not a node"));
  EXPECT_THAT(cdi({"--node", path("a/node"), "--node", path("b/node"), "--output", "-"}), FailsSaying("of its own"));
  EXPECT_THAT(cdi({"--node", path("a=b"), "--output", "-"}), FailsSaying("cannot be a device's name"));
  EXPECT_THAT(cdi({"--node", path("node"), "--output", path("tmp")}), FailsSaying("is not a file"));
  EXPECT_THAT(cdi({"--docker", "--node", path("a"), "--node", path("b")}), FailsSaying("one node"));
  EXPECT_THAT(cdi({"--docker", "--node", path("a b")}), FailsSaying("plainer path"));
}

}  // namespace
}  // namespace fargpu::test
