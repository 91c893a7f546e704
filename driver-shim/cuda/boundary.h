#pragma once

#include "driver-shim/core/call.h"

// Only status codes cross into the program: no exception, exit or abort.
namespace fargpu::shim {

struct ProcVersion {
  std::string_view name;
  int since;
  bool perThread;
  void* address;
};

// Generated. Sorted by name, then newest first.
std::span<const ProcVersion> procVersions();

// Logs the exception being handled.
CUresult reportUnexpected() noexcept;

// The whole of a function that we do not support.
CUresult refuse(std::uint16_t function) noexcept;

template <typename T>
std::uint64_t traced(T value) {
  if constexpr (std::is_class_v<T>) {
    return 0;
  } else {
    return wire::anyToWord(value);
  }
}

template <typename... Args>
CUresult enter(Entry entry, CUresult (*body)(Call&, Args...), std::type_identity_t<Args>... args) noexcept {
  try {
    Call call(entry);
    Observer& observer = call.process().observer;
    const auto started = observer.active() ? Clock::now() : Clock::time_point{};
    CUresult result = call.admit();
    if (result == CUDA_SUCCESS) result = body(call, args...);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && call.madeRoom()) result = body(call, args...);
    if (observer.active() && entry.function != 0) {
      const std::array<std::uint64_t, sizeof...(Args)> arguments{traced(args)...};
      observer.record({entry.function, arguments, result, call.roundTrips, Clock::now() - started});
    }
    return result;
  } catch (...) {
    return reportUnexpected();
  }
}

}  // namespace fargpu::shim
