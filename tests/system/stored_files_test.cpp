#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

namespace fs = std::filesystem;

class StoredFiles : public SystemTest {
 protected:
  void edit(const char* name, std::string_view from, std::string_view to) {
    std::string text = readFile(path(name));
    writeFile(path(name), text.replace(text.find(from), from.size(), to));
  }
};

TEST_F(StoredFiles, OfFormat1StillGiveTheSameAccess) {
  fs::copy(FIXTURES "/format-1", path(""), fs::copy_options::recursive);
  serve();
  edit("client/pairing.toml", "127.0.0.1:7447", hostAddress().text());
  EXPECT_THAT(run(scenario({"devices", "memory", "compute"})),
              SucceedsWith("devices: 1\n64 of 64 MiB free\ncomputed\n"));
}

TEST_F(StoredFiles, AreTheirOwnersAloneWhateverTheUmask) {
  hostPrefix = clientPrefix = {"sh", "-c", "umask 0; exec \"$@\"", "sh"};
  serveAndPair();
  for (const char* name : {"host/host-key.pem", "host/invites/alice.toml", "client/pairing.toml"}) {
    EXPECT_EQ(fs::status(path(name)).permissions(), fs::perms{0600}) << name;
    // Whoever can write to the folder can put an invite, a key or a host of their own in it.
    EXPECT_EQ(fs::status(path(name).parent_path()).permissions() & fs::perms{0022}, fs::perms::none) << name;
  }
}

TEST_F(StoredFiles, OnTheHostDoNotHoldTheSecret) {
  serve();
  const std::string line = invite().text();
  EXPECT_THAT(readFile(path("host/invites/alice.toml")), Not(HasSubstr(line.substr(line.rfind('/') + 1))));
}

TEST_F(StoredFiles, OfALaterFormatAreRefusedByName) {
  serveAndPair();
  edit("client/pairing.toml", "format = 1", "format = 2");
  EXPECT_THAT(run(scenario({"compute"})), AllOf(FailsSaying("pairing.toml"), FailsSaying("upgrade")));
}

TEST_F(StoredFiles, WithAMisspeltLimitAdmitNobody) {
  serveAndPair({"--memory", "64M"});
  edit("host/invites/alice.toml", "memory", "memroy");
  EXPECT_THAT(run(scenario({"compute"})), FailsSaying("cannot read its record of this invite"));
  EXPECT_THAT(host().awaitLine("alice.toml"), HasSubstr("memroy"));
}

}  // namespace
}  // namespace fargpu::test
