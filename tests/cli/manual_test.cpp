#include <regex>

#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Manual : public SystemTest {
 protected:
  // What bash offers for the last of `words`.
  std::string offered(const Words& words) {
    const char* completion = CLI_FOLDER "/fargpu.bash";
    const char* script =
        R"(source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _fargpu "$1" "${!#}"; echo -n "${COMPREPLY[*]}")";
    return mustRun(
        Words{"env", "FARGPU_HOME=" + path("host").string(), "bash", "-c", script, completion, FARGPU_PROGRAM} + words);
  }

  Words offeredWords(const Words& words) {
    std::istringstream text(offered(words));
    return Words(std::istream_iterator<std::string>(text), std::istream_iterator<std::string>());
  }
};

TEST_F(Manual, PagesAreWhatTheCommandPrints) {
  for (const std::string section : {"1", "5"}) {
    EXPECT_EQ(readFile(CLI_FOLDER "/man/fargpu." + section), mustRun(onHost({"manual", section})));
  }
}

TEST_F(Manual, EveryCommandHasExamplesAndEveryOptionIsInTheUsagePage) {
  const std::string usage = readFile(USAGE_PAGE);
  const Words commands = offeredWords({""});
  ASSERT_THAT(commands, testing::Contains("doctor"));
  for (const std::string& command : commands) {
    EXPECT_THAT(mustRun(onHost({command, "--help"})), testing::ContainsRegex("Examples:\n  [^\n]*fargpu " + command));
    std::smatch synopsis;
    ASSERT_TRUE(std::regex_search(usage, synopsis, std::regex("\nfargpu " + command + "\\b.*(\n +.*)*"))) << command;
    for (const std::string& option : offeredWords({command, "--"})) {
      if (option == "--help") continue;
      EXPECT_THAT(synopsis.str(), HasSubstr(option));
    }
  }
}

TEST_F(Manual, BashCompletesCommandsOptionsAndNames) {
  invite();
  writeFile(path("host/hosts/lab.toml"), "");
  writeFile(path("host/hosts/$(false).toml"), "");
  EXPECT_EQ(offered({"s"}), "serve smi status");
  EXPECT_EQ(offered({"serve", "--cache"}), "--cache-memory --cache-disk");
  EXPECT_EQ(offered({"pair", "--transport", ""}), "auto tcp rdma");
  EXPECT_EQ(offered({"run", "--host", ""}), "lab");
  EXPECT_EQ(offered({"revoke", ""}), "alice");
  EXPECT_EQ(offered({"run", "--", "python", "--s"}), "");
}

}  // namespace
}  // namespace fargpu::test
