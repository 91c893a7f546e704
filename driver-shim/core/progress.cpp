#include "driver-shim/core/progress.h"

#include <fmt/core.h>
#include <unistd.h>

namespace fargpu::shim {

bool Progress::wanted() {
  const char* chosen = std::getenv("FARGPU_PROGRESS");
  return ::isatty(STDERR_FILENO) != 0 && (chosen == nullptr || std::string_view(chosen) != "0");
}

// Whole lines, since one that was redrawn would tangle with the program's own output.
std::optional<std::string> Progress::update(const Counts& now, Clock::time_point time) {
  using namespace std::chrono_literals;
  if (now.moved() == last_.moved()) return std::nullopt;
  const bool dense = now.moved() - start_.moved() >= (now.requests - start_.requests) * 64 * kKiB;
  if (time - lastMoved_ > 1500ms || (time >= due_ && !dense)) {
    start_ = {last_.sent, last_.received, now.requests};
    began_ = time;
    due_ = time + 2s;
  }
  last_ = now;
  lastMoved_ = time;
  if (time < due_) return std::nullopt;
  due_ = time + 3s;

  const double megabytes = static_cast<double>(now.moved() - start_.moved()) / 1e6;
  const double rate = megabytes / std::chrono::duration<double>(time - began_).count();
  const bool up = now.sent - start_.sent >= now.received - start_.received;
  std::string line = fmt::format("{} {:.0f} MB so far, at {:.1f} MB/s", up ? "sent" : "received", megabytes, rate);
  const double secondsLeft = static_cast<double>(expected_ - std::min(expected_, now.moved())) / 1e6 / rate;
  if (secondsLeft >= 2) line += fmt::format("; this copy has about {:.0f} s to go", secondsLeft);
  return line;
}

}  // namespace fargpu::shim
