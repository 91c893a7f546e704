#pragma once

#include <cstdlib>

// A limit that only detects a hang, stretched by FARGPU_TEST_SLOWDOWN for a build that is known to be slow.
inline unsigned patience(unsigned seconds) noexcept {
  const char* slowdown = std::getenv("FARGPU_TEST_SLOWDOWN");
  return slowdown != nullptr ? seconds * static_cast<unsigned>(std::strtoul(slowdown, nullptr, 10)) : seconds;
}
