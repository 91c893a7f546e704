#include <sstream>

#include "backend/listener/link_probe.h"
#include "tools/cli/child.h"
#include "tools/cli/commands.h"
#include "tools/cli/home.h"
#include "tools/cli/words.h"
#include "transport/auth/lane.h"
#include "transport/base/log.h"

namespace fargpu::cli {
namespace {

using Seconds = std::chrono::duration<double>;
using Figures = std::map<std::string, double>;

// cubench prints "name value unit" lines, among which may be the library's remarks.
Status addFigures(Figures& figures, const std::string& groups) {
  FARGPU_LET(output, runCubench(groups));
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    if (double value = 0; std::istringstream(line) >> name >> value) figures[name] = value;
  }
  return Ok{};
}

// The slower the link, the fewer large copies there is time for. Returns their size in MiB.
Result<std::size_t> measureCalls(Figures& figures, const listener::LinkFloor& floor) {
  FARGPU_TRY(addFigures(
      figures, "startup,launch_async,launch_sync,dtoh_4b,step,alloc_free,stream,htod_4k_pageable,bw_pageable_64k"));
  const double largeSeconds = 64.0 * kMiB / std::min(floor.upload, floor.download);
  const std::size_t mebibytes = largeSeconds < 3 ? 64 : 1;
  if (static_cast<double>(mebibytes) / 64 * largeSeconds > 0.3) ::setenv("CUBENCH_ITERS", "1", 1);
  FARGPU_TRY(addFigures(figures, fmt::format("bw_pinned_{0}m,bw_pageable_{0}m", mebibytes)));
  return mebibytes;
}

void printFigures(const Figures& figures, const listener::LinkFloor& floor, std::size_t mebibytes) {
  const auto row = [](const std::string& what, const std::string& ours, const std::string& best) {
    fmt::print("{:<32} {:>12} {:>12}\n", what, ours, best);
  };
  const auto call = [&](const char* what, const char* figure, bool waits) {
    row(what, timeText(Seconds(figures.at(figure) / 1e6)), waits ? timeText(floor.roundTrip) : "-");
  };
  // A copy ends with a wait, and so takes a round trip more than its bytes do.
  const auto bestRate = [&](std::size_t size, double rate) {
    const auto bytes = static_cast<double>(size);
    return bytes / (bytes / rate + Seconds(floor.roundTrip).count());
  };
  const auto copy = [&](const std::string& what, const std::string& figure, std::size_t size, double rate) {
    row(what, rateText(figures.at(figure) * 1e9), rateText(bestRate(size, rate)));
  };

  row("", "fargpu", "floor");
  row("Start-up", timeText(Seconds(figures.at("startup") / 1e3)), "-");
  call("Queued launch", "launch_async", false);
  call("Launch and synchronise", "launch_sync_p50", true);
  call("Read 4 bytes", "dtoh_4b", true);
  call("Framework step, 300 launches", "step_p50", true);
  call("Allocate and free", "alloc_free", false);
  call("Create and destroy a stream", "stream_create_destroy", false);
  row("4 KiB uploads", roughly(figures.at("htod_4k_pageable") * 1e3) + "/s",
      roughly(bestRate(kMiB, floor.upload) / (4 * kKiB)) + "/s");
  copy("64 KiB upload", "bw_pageable_64k_htod", 64 * kKiB, floor.upload);
  for (const char* kind : {"pinned", "pageable"}) {
    const std::string what = fmt::format("{} MiB {} ", mebibytes, kind),
                      figure = fmt::format("bw_{}_{}m_", kind, mebibytes);
    copy(what + "upload", figure + "htod", mebibytes * kMiB, floor.upload);
    copy(what + "download", figure + "dtoh", mebibytes * kMiB, floor.download);
  }
}

}  // namespace

Status bench(const HostChoice& host) {
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(pairing, home.requiredPairing(host));
  FARGPU_LET(admission, applyTo(pairing, false));
  FARGPU_LET(notRdma, whyNotRdma(pairing));
  FARGPU_LET(floor, listener::measureLink(pairing, std::chrono::seconds(2)));
  fmt::print("{} at {}, by {}, {}\n", admission.gpus.at(0), pairing.invite.address.text(),
             notRdma.empty() ? "RDMA" : "TCP", pairing.cleartext ? "in cleartext" : "encrypted");
  fmt::print("The bare TCP link: a round trip of {}, {} up, {} down\n\n", timeText(floor.roundTrip),
             rateText(floor.upload), rateText(floor.download));
  std::fflush(stdout);

  // A node may lead to another host, and the rest would change what is measured.
  ::setenv("FARGPU_NODE", "none", 1);
  for (const char* name :
       {"CUBENCH_ITERS", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "FARGPU_TRACE", "FARGPU_STATS"})
    ::unsetenv(name);
  FARGPU_TRY(provideNode(host));
  preferOurLibraries();
  Figures figures;
  FARGPU_LET(mebibytes, measureCalls(figures, floor));
  printFigures(figures, floor, mebibytes);
  return Ok{};
}

}  // namespace fargpu::cli
