#include "tools/cli/summary.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "backend/listener/link_probe.h"
#include "tools/cli/words.h"
#include "transport/base/log.h"

namespace fargpu::cli {
namespace {

constexpr std::size_t kFunctionsShown = 8;

void logSummary(const nlohmann::json& stats, const std::optional<Pairing>& host, Clock::duration took) {
  const auto count = [&](const char* key) { return stats.at(key).get<std::uint64_t>(); };
  if (count("processes") == 0)
    return logLine("no process used CUDA and then exited in the usual way, so there is no summary");
  log("in {}: {} calls, {} waits for the host, {} up, {} down", timeText(took), count("calls"), count("round_trips"),
      sizeText(count("bytes_sent")), sizeText(count("bytes_received")));

  std::multimap<std::uint64_t, std::string, std::greater<>> mostWaitsFirst;
  for (const auto& each : stats.at("functions").items()) {
    const auto waits = each.value().at("round_trips").get<std::uint64_t>();
    if (waits != 0)
      mostWaitsFirst.emplace(
          waits, fmt::format("{:<36} {:>8} {:>8}", each.key(), waits, each.value().at("calls").get<std::uint64_t>()));
  }
  log("{:<36} {:>8} {:>8}", "", "waits", "calls");
  for (std::size_t shown = 0; const auto& [waits, text] : mostWaitsFirst) {
    if (shown++ < kFunctionsShown) logLine(text);
  }

  if (!host) return;
  const Result<listener::LinkFloor> link = listener::measureLink(*host, std::chrono::milliseconds(200));
  if (!link) return log("cannot say what the network cost: {}", link.error().message);
  const double copying = static_cast<double>(count("bytes_sent")) / link->upload +
                         static_cast<double>(count("bytes_received")) / link->download;
  log("the network cost about {} in round trips of {}, and {} for the bytes unless they were compressed or remembered",
      timeText(link->roundTrip * count("round_trips")), timeText(link->roundTrip),
      timeText(std::chrono::duration<double>(copying)));
}

int superviseProgram(pid_t program, const sigset_t& signals) {
  for (int status = 0;;) {
    siginfo_t signal{};
    if (::sigwaitinfo(&signals, &signal) < 0) continue;
    if (signal.si_signo == SIGCHLD) {
      if (::waitpid(program, &status, WNOHANG) == program) return status;
    } else if (signal.si_code != SI_KERNEL) {  // What a terminal sends reaches the program by itself.
      ::kill(program, signal.si_signo);
    }
  }
}

}  // namespace

Status forkAndSummarise(const std::filesystem::path& stats, const std::optional<Pairing>& host) {
  sigset_t signals, before;
  ::sigemptyset(&signals);
  for (const int each : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) ::sigaddset(&signals, each);
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &signals, &before);
  const auto started = Clock::now();
  const pid_t program = ::fork();
  if (program < 0) return Error::fromErrno("start the program");
  if (program == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    return Ok{};
  }

  const int status = superviseProgram(program, signals);
  ::sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  try {
    logSummary(nlohmann::json::parse(std::ifstream(stats)), host, Clock::now() - started);
  } catch (const std::exception& problem) {
    log("cannot read the statistics: {}", problem.what());
  }
  if (WIFSIGNALED(status)) {
    const rlimit noCore{};
    ::setrlimit(RLIMIT_CORE, &noCore);
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
  }
  ::_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace fargpu::cli
