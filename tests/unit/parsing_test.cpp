#include <gmock/gmock.h>

#include "tests/support/expect.h"
#include "transport/auth/invite.h"
#include "transport/base/log.h"
#include "transport/base/text.h"

namespace fargpu::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

TEST(Sizes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"1.5G", "1.5g", " 1.5 GiB ", "1.5GB", "1.5Gi", "1536M", "1536 mb", "1572864K"}) {
    EXPECT_EQ(must(parseSize(text)), 1536 * kMiB) << text;
  }
  EXPECT_EQ(must(parseSize("2T")), 2048 * kGiB);
  EXPECT_EQ(must(parseSize("512 B")), 512);
}

TEST(Sizes, ThatAreUnclearAreRefusedWithAnExample) {
  for (const char* text : {"", "6", "G", "0G", "-1G", "1,5G", "6 gigs", "1G 512M", "1 k kb", "1e3M", "infG", "nanG",
                           "0.1b", "99999999999T"}) {
    EXPECT_THAT(problemOf(parseSize(text)), HasSubstr("such as 6G")) << text;
  }
}

TEST(Durations, AreReadAsPeopleTypeThem) {
  for (const char* text : {"7d", "7D", "7 days", "1w", "1 week", "168h", "10080 min", "604800s"}) {
    EXPECT_EQ(must(parseDuration(text)), 168h) << text;
  }
  EXPECT_EQ(must(parseDuration("1.5 hours")), 90min);
}

TEST(Durations, ThatAreUnclearAreRefusedWithAnExample) {
  for (const char* text : {"", "7", "0d", "-1d", "1h30m", "500ms", "1 month", "tomorrow"}) {
    EXPECT_THAT(problemOf(parseDuration(text)), HasSubstr("such as 7d")) << text;
  }
}

TEST(Addresses, AreReadAsPeopleTypeThem) {
  for (const auto& [typed, meant] : {std::pair("gpu-box", "gpu-box:7447"),
                                     {" gpu.example:80\n", "gpu.example:80"},
                                     {"192.0.2.1:65535", "192.0.2.1:65535"},
                                     {"::1", "[::1]:7447"},
                                     {"[::1]", "[::1]:7447"},
                                     {"[fe80::1%eth0]:9", "[fe80::1%eth0]:9"}}) {
    EXPECT_EQ(must(Address::parse(typed)).text(), meant);
  }
}

TEST(Addresses, ThatAreUnclearAreRefusedWithAnExample) {
  for (const char* text : {"", "7447", ":7447", "box:", "box:65536", "box:-1", "box:http", "gpu box", "tcp://box:1",
                           "me@box", "[::1", "[]:1"}) {
    EXPECT_THAT(problemOf(Address::parse(text)), HasSubstr("HOST:PORT")) << text;
  }
}

std::string inviteLine() { return "fargpu1://Al.ice@[::1]:9/" + std::string(64, 'a') + "/" + std::string(64, '5'); }

TEST(Invites, HoldANameAnAddressAFingerprintAndASecret) {
  const Invite invite = must(Invite::parse(inviteLine()));
  EXPECT_EQ(invite.name, "Al.ice");
  EXPECT_EQ(invite.address.text(), "[::1]:9");
  EXPECT_THAT(invite.fingerprint, testing::Each(std::byte{0xaa}));
  EXPECT_THAT(invite.secret, testing::Each(std::byte{0x55}));
}

TEST(Invites, SurviveMailAndChat) {
  const std::string line = inviteLine();
  for (const std::string& text :
       {"  " + line + "\r\n", "`" + line + "`", "\u201c" + line + "\u201d", "<" + line + ">.", "Try " + line + " today",
        "F" + line.substr(1), "> " + line.substr(0, 70) + "\n> " + line.substr(70)}) {
    EXPECT_EQ(must(Invite::parse(text)).text(), line) << text;
  }
}

TEST(Invites, CutShortAnywhereAreRefused) {
  const std::string line = inviteLine();
  for (std::size_t size = std::strlen("fargpu1://"); size < line.size(); ++size) {
    EXPECT_THAT(problemOf(Invite::parse(line.substr(0, size))), HasSubstr("cut short")) << size;
  }
}

TEST(Invites, OtherTextIsRefusedWithTheReason) {
  EXPECT_THAT(problemOf(Invite::parse("gpu-box:7447")), HasSubstr("not an invite"));
  EXPECT_THAT(problemOf(Invite::parse(inviteLine() + "\n" + inviteLine())), HasSubstr("several"));
  EXPECT_THAT(problemOf(Invite::parse(inviteLine().replace(40, 1, "x"))), HasSubstr("damaged"));
}

TEST(Names, CannotLeadOutOfTheFolderOfInvites) {
  EXPECT_TRUE(checkName("ci-runner_2.lab"));
  for (const std::string& name : std::vector<std::string>{"", "..", "../x", "a/b", "a b", {"a\0b", 3}}) {
    EXPECT_FALSE(checkName(name)) << name;
  }
  EXPECT_FALSE(checkName(std::string(65, 'a')));
}

TEST(APeersText, CannotForgeLinesOrDriveATerminal) {
  EXPECT_EQ(printable("a\nb\x1b[2J\x7f\u009b\u00a9"), "a?b?[2J??\u00a9");
}

}  // namespace
}  // namespace fargpu::test
