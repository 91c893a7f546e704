#include "driver-shim/core/observer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/wire/catalog.h"

namespace fargpu::shim {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void addTo(nlohmann::json& object, const char* key, std::uint64_t amount) {
  object[key] = (object.contains(key) ? object[key].get<std::uint64_t>() : 0) + amount;
}

}  // namespace

Observer::Observer() : statsPath_(setting("FARGPU_STATS")) {
  if (const std::string path = setting("FARGPU_TRACE"); !path.empty() && path != "0") {
    trace_ = Fd(path == "1" ? ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)
                            : ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!trace_) logLine(Error::fromErrno("write the trace to " + path).message);
  }
  if (trace_ || !statsPath_.empty()) counts_ = std::vector<Count>(wire::catalog().size());
}

void Observer::trace(std::string_view text) const {
  const std::string line = fmt::format("[{}] {}\n", ::gettid(), text);
  [[maybe_unused]] const ssize_t written = ::write(trace_.get(), line.data(), line.size());
}

void Observer::record(const Record& call) {
  ++counts_[call.function].calls;
  counts_[call.function].roundTrips += call.roundTrips;
  if (!trace_) return;

  const wire::Function& function = wire::catalog()[call.function];
  const std::vector<std::string> names = splitList(function.parameters);
  std::string arguments;
  for (std::size_t i = 0; i < std::min(names.size(), call.arguments.size()); ++i) {
    const std::uint64_t value = call.arguments[i];
    arguments += fmt::format("{}{}=", i == 0 ? "" : ", ", names[i]);
    arguments += value <= UINT32_MAX ? std::to_string(value) : fmt::format("{:#x}", value);
  }
  const char* result = wire::resultName(call.result);
  trace(fmt::format(
      "{}({}) = {} {:.1f} us{}", function.name, arguments, result != nullptr ? result : std::to_string(call.result),
      std::chrono::duration<double, std::micro>(call.took).count(), call.roundTrips > 0 ? " blocked" : ""));
}

void Observer::stillWaiting(std::uint16_t function) const {
  if (trace_) trace(fmt::format("{} is still waiting for the GPU host", wire::catalog()[function].name));
}

void Observer::writeStats(std::uint64_t bytesSent, std::uint64_t bytesReceived) const noexcept try {
  if (statsPath_.empty()) return;
  try {
    const Fd lock(::open(statsPath_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock || ::flock(lock.get(), LOCK_EX) != 0) throw std::system_error(errno, std::generic_category());
    nlohmann::json stats = nlohmann::json::object();
    if (::lseek(lock.get(), 0, SEEK_END) > 0) std::ifstream(statsPath_) >> stats;
    addTo(stats, "processes", 1);
    addTo(stats, "bytes_sent", bytesSent);
    addTo(stats, "bytes_received", bytesReceived);
    for (std::size_t id = 0; id < counts_.size(); ++id) {
      if (counts_[id].calls == 0) continue;
      for (nlohmann::json* totals : {&stats, &stats["functions"][wire::catalog()[id].name]}) {
        addTo(*totals, "calls", counts_[id].calls);
        addTo(*totals, "round_trips", counts_[id].roundTrips);
      }
    }
    std::ofstream file(statsPath_);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file << stats.dump(2) << std::endl;  // NOLINT(performance-avoid-endl): the flush is what can fail.
  } catch (const std::exception& problem) {
    log("cannot add to the statistics in {}: {}", statsPath_, problem.what());
  }
} catch (...) {
  logException("cannot add to the statistics");
}

}  // namespace fargpu::shim
