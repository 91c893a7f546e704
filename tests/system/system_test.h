#pragma once

#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/support/rig.h"
#include "transport/base/bytes.h"

namespace fargpu::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class SystemTest : public testing::Test, protected Rig {
 protected:
  static nlohmann::json statusOf(const Words& fargpu) {
    return nlohmann::json::parse(mustRun(fargpu + Words{"status", "--json"}));
  }
};

// These match an Outcome.
MATCHER_P(SucceedsWith, output, "") { return arg.status == 0 && arg.out == output; }

MATCHER_P(FailsSaying, cause, "") {
  return arg.status == 1 && arg.err.find(cause) != std::string::npos && arg.out.find("WRONG DATA") == std::string::npos;
}

MATCHER_P(GetsError, name, "") { return arg.out.find(std::string(" gave ") + name) != std::string::npos; }

inline auto Computes() { return SucceedsWith("computed\n"); }

}  // namespace fargpu::test
