#include <gtest/gtest.h>

#include "driver-shim/private/handshake.h"
#include "transport/base/text.h"

namespace fargpu::test {
namespace {

std::string md2Of(std::string_view text) { return toHex(bytesOf(shim::md2(std::as_bytes(std::span(text))))); }

TEST(Md2, MatchesTheTestSuiteOfRfc1319) {
  EXPECT_EQ(md2Of(""), "8350e5a3e24c153df2275c9f80692773");
  EXPECT_EQ(md2Of("a"), "32ec01ec4a6dac72c0ab96fb34c0b5d1");
  EXPECT_EQ(md2Of("abc"), "da853b0d3f88d99b30283a69e6ded6bb");
  EXPECT_EQ(md2Of("message digest"), "ab4f496bfb2a530b219ff33031fe06b0");
  EXPECT_EQ(md2Of("abcdefghijklmnopqrstuvwxyz"), "4e8ddff3650292ab5a4108c3aa47940b");
  EXPECT_EQ(md2Of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"),
            "da33def2a42df13975352846c30338cd");
  EXPECT_EQ(md2Of("12345678901234567890123456789012345678901234567890123456789012345678901234567890"),
            "d5976f79d83d3a0dc9806c3c66f3efd8");
}

}  // namespace
}  // namespace fargpu::test
