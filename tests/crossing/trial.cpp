#include "tests/crossing/trial.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <mutex>

#include "tests/crossing/objects.h"
#include "transport/base/bytes.h"

namespace fargpu::test::crossing {

Trial trial;

namespace {

enum class Role : std::uint8_t { kForwarded, kAnswered, kPreparation };

// Codes that fargpu never gives of its own accord.
constexpr std::array kFailures{CUDA_ERROR_UNMAP_FAILED, CUDA_ERROR_ARRAY_IS_MAPPED, CUDA_ERROR_ALREADY_ACQUIRED,
                               CUDA_ERROR_NOT_MAPPED_AS_ARRAY, CUDA_ERROR_NOT_MAPPED_AS_POINTER};

struct Awaited {
  const Arrival* arrival;
  CUresult result;
};
std::mutex scriptMutex;  // Guards the next, and the tokens while it is not empty.
std::vector<Awaited> awaited;

std::deque<std::string> programMemory;  // Lasts for the trial, since a link keeps its options.

class Program : public Side {
 public:
  Program() : Side(false) {}

  std::string read(std::uint64_t address, std::size_t size) override {
    return {reinterpret_cast<const char*>(address), size};
  }
  void write(std::uint64_t address, std::string_view bytes) override {
    bytes.copy(reinterpret_cast<char*>(address), bytes.size());
  }
  std::uint64_t place(std::string_view bytes, std::size_t size) override {
    char* const start = programMemory.emplace_back(size + alignof(CUtensorMap), '\0').data();
    const std::uint64_t address = roundUp(reinterpret_cast<std::uint64_t>(start), alignof(CUtensorMap));
    write(address, bytes);
    return address;
  }
};

std::map<std::string_view, Case>& handWritten() {
  static std::map<std::string_view, Case> cases;
  return cases;
}

Case caseOf(const Function& function) {
  for (const std::string_view symbol : {function.plain, function.target}) {
    if (const auto found = handWritten().find(symbol); found != handWritten().end()) return found->second;
  }
  return functionNamed(function.target).generatedCase;
}

bool isToken(const Data& data, Token token) { return data.bytes == Data(token).bytes; }

CUresult callFromProgram(const Function& function, const Arguments& arguments, Role role, Program& program) {
  std::vector<std::string> values;
  for (const Argument& each : arguments) {
    if (!each.passed) continue;
    const bool leftNull = role != Role::kPreparation && perThread() && isToken(each.data, trial.threadStream);
    values.push_back(render(leftNull ? Data(CUstream{}) : each.data, program));
  }
  if (values.size() != function.parameters().size()) throw std::logic_error("the case miscounts the arguments");
  std::vector<const char*> places;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].size() < function.places[i].size) throw std::logic_error("the case gives too few bytes");
    places.push_back(values[i].data());
  }
  return (role != Role::kPreparation ? trial.call : function.call)(places.data());
}

bool hasArrived(const Arrival& arrival) {
  const std::lock_guard lock(scriptMutex);
  return std::ranges::find(awaited, &arrival, &Awaited::arrival) == awaited.end();
}

CUresult synchronize() {
  const std::uint64_t context = trial.context.word != 0 ? inProgram(trial.context) : 0;
  return context != 0 ? cuCtxSynchronize_v2(reinterpret_cast<CUcontext>(context)) : CUDA_SUCCESS;
}

void tryNewHandles() {
  for (const auto& [type, handle] : std::exchange(trial.untried, {})) {
    if (inProgram(handle) != 0) tryHandle(type, handle);
  }
}

bool perform(const Function& function, const Arguments& arguments, const Arrivals& arrivals, Role role, Timing timing) {
  SCOPED_TRACE(function.symbol);
  static std::size_t failures = 0;
  Program program;
  program.fails = role == Role::kForwarded && trial.failing;
  const CUresult wanted = program.fails ? kFailures[failures++ % kFailures.size()] : CUDA_SUCCESS;
  std::unique_lock lock(scriptMutex);
  for (const Arrival& each : arrivals) awaited.push_back({&each, awaited.empty() ? wanted : CUDA_SUCCESS});
  lock.unlock();

  const CUresult atOnce = callFromProgram(function, arguments, role, program);
  if (role == Role::kForwarded && timing == kAtOnce) {
    EXPECT_TRUE(hasArrived(arrivals.at(0))) << "it returned before the driver had it";
  }
  const CUresult later = synchronize();
  const bool deferred = timing == kQueued && atOnce == CUDA_SUCCESS;
  EXPECT_EQ(deferred ? later : atOnce, wanted);
  EXPECT_EQ(deferred ? atOnce : later, CUDA_SUCCESS);

  lock.lock();
  for (const Awaited& each : std::exchange(awaited, {})) {
    if (each.result == wanted) ADD_FAILURE() << each.arrival->symbol << " did not reach the driver";
  }
  lock.unlock();
  if (testing::Test::HasFailure()) throw std::runtime_error("the case cannot go on");
  for (const auto& check : program.afterwards) check();
  if (role == Role::kPreparation) return true;
  (role == Role::kForwarded ? trial.forwarded : trial.answered) = true;
  if (!program.fails) tryNewHandles();
  return !program.fails;
}

void beginTrial(const Function& function, bool failing) {
  std::unique_lock lock(scriptMutex);
  awaited.clear();
  lock.unlock();
  for (CUcontext left = nullptr; cuCtxPopCurrent_v2(&left) == CUDA_SUCCESS;) cuCtxDestroy_v2(left);
  forgetTokens();
  programMemory.clear();
  trial = {.function = &function, .failing = failing, .call = function.call};
  const Token context = handle();
  const Arguments arguments{out(context), kTrialFlags, kTrialDevice};
  prepareAs("cuCtxCreate_v2", arguments, {{"cuCtxCreate_v2", arguments, ignored()}});
  trial.context = context;
  if (!perThread()) return;
  trial.threadStream = twoSided(reinterpret_cast<std::uint64_t>(CU_STREAM_PER_THREAD), newDriverHandle());
  prepareAs("cuStreamGetFlags", {trial.threadStream, out(0U)},
            {{"cuStreamCreateWithPriority", {out(trial.threadStream), CU_STREAM_DEFAULT, 0}}});
}

}  // namespace

bool addCase(std::initializer_list<std::string_view> symbols, Case body) {
  for (const std::string_view symbol : symbols) handWritten()[functionNamed(symbol).symbol] = body;
  return true;
}

void runCase(const Function& function) {
  const Case body = caseOf(function);
  ASSERT_NE(body, nullptr) << "this function needs a hand-written case";
  for (const bool failing : {false, true}) {
    SCOPED_TRACE(failing ? "with a driver that fails" : "with a driver that succeeds");
    if (failing && !function.crosses) break;
    beginTrial(function, failing);
    body();
    ASSERT_TRUE(function.crosses ? trial.forwarded : trial.answered) << "the coverage page says otherwise";
  }
}

std::optional<CUresult> followScript(Visit& call) {
  const std::lock_guard lock(scriptMutex);
  const auto found =
      std::ranges::find_if(awaited, [&](const Awaited& each) { return each.arrival->symbol == call.function.symbol; });
  if (found == awaited.end()) return std::nullopt;
  const auto [arrival, result] = *found;
  awaited.erase(found);

  const std::string where = "at the driver, " + std::string(arrival->symbol) + "'s ";
  call.fails = result != CUDA_SUCCESS;
  compare(arrival->context.word != 0 ? arrival->context : trial.context, Data(call.context).bytes, call,
          where + "context");
  EXPECT_EQ(arrival->arguments.size(), call.arguments.size()) << "the case miscounts the arguments";
  for (std::size_t i = 0; i < std::min(arrival->arguments.size(), call.arguments.size()); ++i) {
    const Argument& argument = arrival->arguments[i];
    const Parameter& parameter = call.function.places[i];
    const Data wanted = holdsToken(argument.data) ? argument.data : argument.data.slice(0, parameter.size);
    compare(wanted, call.arguments[i], call, where + std::string(parameter.name));
  }
  if (arrival->also && !call.fails && !testing::Test::HasFailure()) arrival->also(call);
  return result;
}

bool forwards(const Arguments& arguments, Timing timing) {
  return forwardsAs(arguments, {{trial.function->target, arguments}}, timing);
}

bool forwardsAs(const Arguments& arguments, const Arrivals& arrivals, Timing timing) {
  return perform(*trial.function, arguments, arrivals, Role::kForwarded, timing);
}

void answers(const Arguments& arguments, const Arrivals& arrivals) {
  perform(*trial.function, arguments, arrivals, Role::kAnswered, kAtOnce);
}

void prepare(std::string_view symbol, const Arguments& arguments) {
  prepareAs(symbol, arguments, {{symbol, arguments}});
}

void prepareAs(std::string_view symbol, const Arguments& arguments, const Arrivals& arrivals) {
  perform(functionNamed(symbol), arguments, arrivals, Role::kPreparation, kAtOnce);
}

void atDriver(std::function<void(Visit&)> act, Token context) {
  prepareAs("cuProfilerStart", {}, {{"cuProfilerStart", {}, context, std::move(act)}});
}

bool named(std::string_view part) { return trial.function->plain.find(part) != std::string_view::npos; }

bool takes(std::string_view parameter) {
  const auto all = functionNamed(trial.function->plain).parameters();
  return std::ranges::find(all, parameter, &Parameter::name) != all.end();
}

Argument ifTaken(std::string_view parameter, Argument argument) {
  if (takes(parameter)) return argument;
  Argument absent = nullptr;
  absent.passed = false;
  return absent;
}

Token itsStream() {
  return perThread() && !std::exchange(trial.streamTaken, true) ? trial.threadStream : make("CUstream");
}

}  // namespace fargpu::test::crossing
