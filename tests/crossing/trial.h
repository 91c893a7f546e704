#pragma once

#include "tests/crossing/recorder.h"

// A case runs twice for each of its symbols, each time in a new context: once with a driver that succeeds, and once
// with one that fails the call. It also serves their aliases and per-thread variants, unless those have their own.
#define CASE(...) FARGPU_CASE_NUMBERED(__COUNTER__, __VA_ARGS__)
#define FARGPU_CASE_NUMBERED(number, ...) FARGPU_CASE(number, __VA_ARGS__)
#define FARGPU_CASE(number, ...)                                                                          \
  void case##number(); [[maybe_unused]] const bool kAdded##number = addCase({__VA_ARGS__}, case##number); \
      void case##number()

namespace fargpu::test::crossing {

using Case = void (*)();
bool addCase(std::initializer_list<std::string_view> symbols, Case body);

// Fails the test if the function has no case, or if its case does not show what the coverage page says of it.
void runCase(const Function& function);
std::optional<CUresult> followScript(Visit& call);

// Numbers are cut to the size of their parameter.
struct Argument {
  Argument(Data given) : data(std::move(given)) {}
  Argument(Token token) : data(token) {}
  Argument(std::nullptr_t) : Argument(0) {}
  Argument(const void* pointer) : data(pointer) {}
  template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  Argument(Number number) : data(static_cast<std::int64_t>(number)) {}

  Data data;
  bool passed = true;
};
using Arguments = std::vector<Argument>;

// A call that must reach the driver.
struct Arrival {
  std::string_view symbol;
  Arguments arguments;
  Token context;                     // That it runs in, if that is not the trial's.
  std::function<void(Visit&)> also;  // What else the driver does, unless it fails.
};
using Arrivals = std::vector<Arrival>;

// When a failure may show.
enum Timing : std::uint8_t { kAtOnce, kQueued };

// Calls the function under test, which must arrive as itself or as `arrivals`. In the second run the driver fails the
// first of those, and false is returned. Each new handle that the program gets is then tried in another call.
bool forwards(const Arguments& arguments, Timing timing = kAtOnce);
bool forwardsAs(const Arguments& arguments, const Arrivals& arrivals, Timing timing = kAtOnce);

// The same, for a function that is answered on the client.
void answers(const Arguments& arguments, const Arrivals& arrivals = {});

// The same, for any other function, which succeeds in both runs.
void prepare(std::string_view symbol, const Arguments& arguments);
void prepareAs(std::string_view symbol, const Arguments& arguments, const Arrivals& arrivals);

// Makes a call only to be in the driver.
void atDriver(std::function<void(Visit&)> act, Token context = {});

struct Trial {
  const Function* function = nullptr;
  bool failing = false;
  Token context;
  Token threadStream;                                       // For a per-thread variant.
  std::vector<std::pair<std::string_view, Token>> untried;  // New handles, with their types.
  CUresult (*call)(const char* const*) = nullptr;           // Of the function under test.
  bool streamTaken = false, forwarded = false, answered = false;
};
extern Trial trial;

inline constexpr CUdevice kTrialDevice = 3;
inline constexpr unsigned kTrialFlags = CU_CTX_SCHED_YIELD | CU_CTX_MAP_HOST;

// About the function under test.
bool named(std::string_view part);
bool takes(std::string_view parameter);
inline bool perThread() { return trial.function->symbol != trial.function->plain; }

// If the function has no such parameter, it is left out of the call, and the driver must get null.
Argument ifTaken(std::string_view parameter, Argument argument);

// The stream that the function is to work in. For a per-thread variant the first is the thread's, and is given as null.
Token itsStream();

}  // namespace fargpu::test::crossing
