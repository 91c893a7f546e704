#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Ends the program at the first wrong result. _Exit, since other threads may be inside CUDA.
inline void expectEqual(long long actual, long long expected, const char* what, const char* file, int line) {
  if (actual == expected) return;
  std::fprintf(stderr, "%s:%d: %s gave %lld, not %lld\n", file, line, what, actual, expected);
  std::fflush(nullptr);
  std::_Exit(1);
}

#define EXPECT_EQ(actual, expected) expectEqual(actual, expected, #actual, __FILE__, __LINE__)
#define EXPECT(condition) expectEqual(static_cast<bool>(condition), true, #condition, __FILE__, __LINE__)
// Success is 0 in the runtime and in the driver API.
#define CUDA(call) expectEqual(call, 0, #call, __FILE__, __LINE__)

// Thrown by a part that needs what the device does not have.
struct Lacking {
  const char* feature;
};

// The variable ONLY names the one part to run. Flushed, so that the output shows how far a program got before it hung.
inline void runPart(const char* name, void (*part)()) {
  const char* only = std::getenv("ONLY");
  if (only != nullptr && std::strcmp(only, name) != 0) return;
  try {
    part();
    std::printf("%s: ok\n", name);
  } catch (const Lacking& lacking) {
    std::printf("%s: skipped, for want of %s\n", name, lacking.feature);
  }
  std::fflush(stdout);
}

#define RUN(part) runPart(#part, part)
#define NEED(condition) ((condition) ? void() : throw Lacking{#condition})
