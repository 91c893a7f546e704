#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class SettingsFiles : public SystemTest {
 protected:
  Outcome inviteWith(std::string_view settings) {
    writeFile(path("host/host.toml"), settings);
    return run(onHost({"invite", "alice"}));
  }
};

TEST_F(SettingsFiles, GiveWhatTheCommandLineDoesNot) {
  writeFile(path("host/host.toml"),
            "\xef\xbb\xbf# As Notepad saves it.\r\n[serve]\r\nallow_cleartext = true\r\ncache-memory = '1G'\r\n"
            "[invite]\r\ngpus = [1, 0]\r\nmemory = \"64 mb\"\r\nsessions = 2\r\n");
  writeFile(path("client/client.toml"), "[pair]\ncleartext = true\n");
  serve({"--no-cache"});
  mustRun(onClient({"pair", invite({"--memory", "32M"}).text()}));
  const nlohmann::json made = statusOf(onHost({}))["invites"][0];
  EXPECT_EQ(made["gpus"], (nlohmann::json{"1", "0"}));
  EXPECT_EQ(made["memory_limit"], 32 * kMiB);
  EXPECT_EQ(made["session_limit"], 2);
  EXPECT_EQ(statusOf(onClient({}))["host"]["encryption"], "none");
}

TEST_F(SettingsFiles, AFlagThatTheySetCanBeTurnedOff) {
  writeFile(path("host/host.toml"), "[serve]\nallow-cleartext = true\n");
  serve({"--allow-cleartext=false"});
  EXPECT_THAT(run(onClient({"pair", "--cleartext", invite().text()})), FailsSaying("requires encryption"));
}

TEST_F(SettingsFiles, NameTheLineOfEachMistakeAndMakeNoInvite) {
  for (const auto& [text, complaint] :
       std::map<std::string, std::string>{{"[invit]\nmemory = '1G'", "line 1: `invit` is not one of its tables"},
                                          {"memory = '1G'", "put each setting under one of [serve], [invite]"},
                                          {"[invite]\nmemroy = '1G'", "line 2: `memroy` is not a setting of [invite]"},
                                          {"[invite]\nmemory = 1G", "words and sizes go in quotes"},
                                          {"[invite]\nmemory = 6", "line 2: '6' is not a size"},
                                          {"[invite]\nmemory = ''", "line 2: '' is not a size"},
                                          {"[invite]\nmemory = ['1G', '2G']", "give one value"},
                                          {"[invite]\ngpus = []", "line 2: '' is not a list of GPUs"},
                                          {"[serve]\nno-cache = 'false'", "write true or false"},
                                          {"[serve]\nno-cache = true\nno_cache = false", "is set twice"}}) {
    EXPECT_THAT(inviteWith(text), AllOf(FailsSaying("host.toml"), FailsSaying(complaint))) << text;
  }
  EXPECT_FALSE(std::filesystem::exists(path("host/invites")));
}

TEST_F(SettingsFiles, RefuseOptionsThatExcludeEachOther) {
  writeFile(path("host/host.toml"), "[serve]\ncache-disk = '1G'\ncache-memory = '1G'\n");
  EXPECT_THAT(run(onHost({"serve", "--driver", "soft", "--listen", "127.0.0.1:0"})), FailsSaying("cannot go with"));
}

TEST_F(SettingsFiles, ReadANegativeFlagAsWritten) {
  const auto preloads = [&](const char* setting) {
    writeFile(path("client/client.toml"), std::string("[run]\n") + setting);
    return mustRun(onClient({"run", "env"})).find("nvidia-node") != std::string::npos;
  };
  EXPECT_TRUE(preloads("nvidia-node = true"));
  EXPECT_FALSE(preloads("nvidia-node = false"));
  EXPECT_FALSE(preloads("no-nvidia-node = true"));
}

TEST_F(SettingsFiles, KeepAnOctalModeOctal) {
  writeFile(path("client/client.toml"), "[attach]\nmode = 0o7777\n");
  EXPECT_THAT(run(onClient({"attach"})), FailsSaying("'07777' is not a mode"));
}

}  // namespace
}  // namespace fargpu::test
