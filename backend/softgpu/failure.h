#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdio>
#include <new>
#include <string>

#include "transport/base/result.h"

namespace fargpu::soft {

// The status that a driver call returns and, where the status alone would leave the user guessing, the reason.
struct Failure {
  CUresult code;
  std::string reason;
};

// Set once the program has registered a log callback.
inline constinit std::atomic<void (*)(const char*) noexcept> alsoExplain = nullptr;

inline void explain(const char* reason) noexcept {
  if (*reason == '\0') return;
  std::fprintf(stderr, "fargpu software device: %s\n", reason);
  if (const auto tell = alsoExplain.load()) tell(reason);
}

template <typename T = Ok>
using Outcome = Result<T, Failure>;

inline Outcome<> require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) return Failure{otherwise};
  return Ok{};
}

// For the edges of the library, which are its C entry points and its own threads: runs a body that returns an
// Outcome<>, explains a failure on stderr, and lets no exception out.
template <typename Body>
CUresult toStatus(const Body& body) noexcept {
  try {
    const Outcome<> outcome = body();
    if (outcome) return CUDA_SUCCESS;
    explain(outcome.error().reason.c_str());
    return outcome.error().code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& exception) {
    explain(exception.what());
  } catch (...) {
    explain("an unknown exception");
  }
  return CUDA_ERROR_UNKNOWN;
}

}  // namespace fargpu::soft
