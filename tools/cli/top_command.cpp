#include <thread>

#include "tools/cli/activity.h"
#include "tools/cli/commands.h"
#include "tools/cli/words.h"

namespace fargpu::cli {
namespace {

std::string screenOf(const Pairing& host, const Activity& now, const Activity* before, Clock::duration since) {
  std::string text = fmt::format("{}: {}{}\n", host.invite.address.text(), countText(now.sessions.size(), "session"),
                                 now.draining ? ", draining" : "");
  for (unsigned index = 0; const Activity::Gpu& gpu : now.gpus) {
    text += fmt::format("GPU {}: {}, {} in {}\n", index++, gpu.name, sizeText(gpu.memory),
                        countText(gpu.sessions, "session"));
  }
  return text + "\n" + sessionTable(now, before, since);
}

}  // namespace

Status top(const TopOptions& options) {
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(server, home.runningServer());
  FARGPU_LET(host, server && !options.host ? *server : home.requiredPairing(options.host));
  FARGPU_LET(before, activityOf(host));
  if (options.once || ::isatty(STDOUT_FILENO) == 0) {
    fmt::print("{}", screenOf(host, before, nullptr, {}));
    return Ok{};
  }
  auto then = Clock::now();
  for (auto pause = std::chrono::milliseconds(200);; pause = std::chrono::seconds(1)) {
    std::this_thread::sleep_for(pause);
    FARGPU_LET(now, activityOf(host));
    const auto asked = Clock::now();
    fmt::print("\x1b[H\x1b[2J{}", screenOf(host, now, &before, asked - std::exchange(then, asked)));
    std::fflush(stdout);
    before = now;
  }
}

}  // namespace fargpu::cli
