#pragma once

#include <sstream>

#include "tests/system/system_test.h"

namespace fargpu::test {

// A client and a host in network namespaces of their own, at 1 Gbit/s and 1 ms.
class OverALink : public SystemTest {
 protected:
  void SetUp() override {
    if (::geteuid() != 0 || ::access("/dev/net/tun", W_OK) != 0) GTEST_SKIP() << "a link needs root and /dev/net/tun";
    std::istringstream line(link_.awaitLine("namespaces"));
    std::string client, host;
    ASSERT_TRUE(line >> client >> host && client.starts_with("/proc")) << line.str();
    clientPrefix = {"nsenter", "--net=" + client};
    hostPrefix = {"nsenter", "--net=" + host};
  }
  void TearDown() override { link_.finish(); }

  void serveOverTheLink(const Words& options = {}) {
    serve(options, "10.0.0.2:7447");
    if (!std::filesystem::exists(path("client/pairing.toml"))) storePairing(invite());
  }

  // Returns how many bytes have gone up, and down.
  std::array<std::size_t, 2> tellLink(const std::string& command) {
    link_.tell(command + "\n");
    std::array<std::size_t, 2> bytes{};
    std::istringstream(link_.awaitLine("carried ")) >> bytes[0] >> bytes[1];
    return bytes;
  }

 private:
  Process link_{{SHAPED_LINK, "1000", "1000"}};
};

}  // namespace fargpu::test
