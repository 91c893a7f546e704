#pragma once

#include <chrono>
#include <stdexcept>

#include "tests/programs/patience.h"
#include "transport/base/bytes.h"
#include "transport/base/result.h"

// Set-up that fails throws, which GoogleTest reports as the test's failure.
namespace fargpu::test {

// Only a hang takes this long. No test asserts on time.
inline std::chrono::seconds hangTime{patience(30)};

inline Clock::time_point hangDeadline() { return Clock::now() + hangTime; }

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

template <typename T>
std::string problemOf(const Result<T>& result) {
  return result ? "(it succeeded)" : result.error().message;
}

// Names each instance of a parameterised test after its parameter's `name`.
inline constexpr auto kByName = [](const auto& instance) { return std::string(instance.param.name); };

}  // namespace fargpu::test
