#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>

namespace fargpu {

// An expected failure, worded for the person who will read it.
struct Error {
  // Causes that callers act on, and that have no errno.
  static constexpr int kClosedByPeer = -1, kUnknownHost = -2;

  std::string message;
  int code = 0;  // An errno, one of the above, or 0 for any other cause.

  static Error fromCode(std::string_view action, int code) {
    return {"cannot " + std::string(action) + ": " + std::generic_category().message(code), code};
  }
  static Error fromErrno(std::string_view action) { return fromCode(action, errno); }
};

template <typename T, typename E = Error>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(E error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const E& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, E> state_;
};

struct Ok {};
using Status = Result<Ok>;

}  // namespace fargpu

// Returns the error of a failed Result from the enclosing function.
#define FARGPU_TRY(expression)                                                          \
  do {                                                                                  \
    if (auto&& fargpuResult = (expression); !fargpuResult) return fargpuResult.error(); \
  } while (false)

// Declares `name` as the value of a Result, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator.
#define FARGPU_LET(name, expression)              \
  auto name##Result = (expression);               \
  if (!name##Result) return name##Result.error(); \
  auto& name = *name##Result
// NOLINTEND(bugprone-macro-parentheses)
