#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "tools/cli/activity.h"
#include "tools/cli/commands.h"
#include "tools/cli/words.h"
#include "transport/auth/lane.h"
#include "transport/wire/door.h"

namespace fargpu::cli {
namespace {

// Gathers each fact once, for both forms of output.
struct Report {
  nlohmann::ordered_json json;
  std::string text;
  bool healthy = true;

  void line(std::string_view label, std::string_view value) { text += fmt::format("{:<10}{}\n", label, value); }
};

std::string limitText(std::uint64_t bytes) {
  return bytes == 0 ? "" : fmt::format(", at most {:g} MiB", static_cast<double>(bytes) / kMiB);
}

// A host that cannot say is still of use, so that is no fault.
void describeActivity(Report& report, nlohmann::ordered_json& json, const Result<Activity>& activity) {
  if (!activity) return report.line("sessions", "unknown: " + activity.error().message);
  json["activity"] = nlohmann::ordered_json::parse(toJson(*activity));
  Activity::Totals all;
  for (const auto& [name, each] : activity->invites)
    all = {all.started + each.started, all.received + each.received, all.sent + each.sent};
  report.line("sessions", fmt::format("{} now{}; {} since `serve` started, with {} up and {} down",
                                      activity->sessions.size(), activity->draining ? ", draining" : "", all.started,
                                      sizeText(all.received), sizeText(all.sent)));
  std::istringstream rows(activity->sessions.empty() ? "" : sessionTable(*activity));
  for (std::string row; std::getline(rows, row);) report.line("", row);
}

void describeHost(Report& report, const std::optional<Pairing>& pairing) {
  auto& host = report.json["host"];
  if (!pairing) return report.line("host", "none is paired; `fargpu run` uses this machine");
  const std::string address = pairing->invite.address.text();
  const char* encryption = pairing->cleartext ? "none" : "TLS 1.3";
  const Result<Admission> admission = applyTo(*pairing, false);
  const Result<std::string> notRdma = admission ? whyNotRdma(*pairing) : admission.error();
  host = {
      {"address", address}, {"name", pairing->invite.name}, {"encryption", encryption}, {"reachable", bool(admission)}};
  report.line("host", fmt::format("{} as {}, encryption: {}", address, pairing->invite.name, encryption));
  if (!notRdma) {
    report.healthy = false;
    host["error"] = notRdma.error().message;
    return report.line("", notRdma.error().message);
  }
  host.update({{"gpus", admission->gpus}, {"memory_limit", admission->memory}, {"carrier", admission->carrier}});
  report.line("gpus", fmt::format("{}{}", fmt::join(admission->gpus, ", "), limitText(admission->memory)));
  host.update({{"transport", notRdma->empty() ? "rdma" : "tcp"}, {"why_not_rdma", *notRdma}});
  report.line("transport", notRdma->empty() ? "RDMA" : "TCP, since " + *notRdma);
  host.update({{"release", admission->release}, {"cuda_version", admission->cudaVersion}});
  report.line("backend", admission->carrier);
  describeActivity(report, host, activityOf(*pairing));
}

void describeNode(Report& report) {
  const std::string path = wire::nodePath();
  const auto entry = wire::knock(path, wire::Knock::Purpose::kDescribe);
  std::error_code unreachable;
  const bool absent = !std::filesystem::exists(path, unreachable) && !unreachable;
  const std::string state = entry ? entry->text : absent ? "not attached" : entry.error().message;
  report.json["node"] = {{"path", path}, {"attached", bool(entry)}, {"state", state}};
  report.line("node", path + ": " + state);
  report.json["relay"] = {{"carrier", describeCarrier()}};
  report.line("relay", describeCarrier());
}

Status describeServing(Report& report, const Home& home) {
  FARGPU_LET(serving, home.serving());
  auto& json = report.json["serving"];
  if (serving && serving->running) {
    json = {{"address", serving->address.text()}, {"driver", serving->driver}, {"carrier", serving->carrier}};
    report.line("serving", fmt::format("on {} with the driver '{}', over {}", serving->address.text(), serving->driver,
                                       serving->carrier));
    json["metrics"] = serving->metrics;
    if (!serving->metrics.empty()) report.line("metrics", "http://" + serving->metrics + "/metrics");
    const Result<Activity> activity = serving->asOperator
                                          ? activityOf({*serving->asOperator})
                                          : Error{"restart `fargpu serve`, which is of an older release"};
    for (unsigned i = 0; activity && i < activity->gpus.size(); ++i) {
      const Activity::Gpu& gpu = activity->gpus[i];
      report.line("gpu", fmt::format("{}: {}, {} in {}", i, gpu.name, sizeText(gpu.memory),
                                     countText(gpu.sessions, "session")));
    }
    describeActivity(report, json, activity);
  }
  report.json["invites"] = nlohmann::ordered_json::array();
  for (const std::string& name : home.grantNames()) {
    FARGPU_LET(grant, home.grant(name));
    if (!grant) continue;
    report.json["invites"].push_back({{"name", name},
                                      {"gpus", grant->gpus},
                                      {"memory_limit", grant->memory},
                                      {"expires", grant->expires},
                                      {"session_limit", grant->sessions},
                                      {"pinned_limit", grant->pinned}});
    const std::string gpus = grant->gpus.empty() ? "all GPUs" : fmt::format("GPU {}", fmt::join(grant->gpus, ","));
    report.line("invite", fmt::format("{}: {}{}{}{}{}", name, gpus, limitText(grant->memory),
                                      grant->sessions == 0 ? "" : fmt::format(", at most {} sessions", grant->sessions),
                                      grant->pinned == 0 ? "" : limitText(grant->pinned) + " pinned",
                                      grant->expired() ? ", expired" : ""));
  }
  return Ok{};
}

}  // namespace

Status status(const HostChoice& host, bool asJson) {
  FARGPU_LET(home, Home::locate());
  Report report;
  const std::vector<std::string> names = home.hostNames();
  report.json["hosts"] = names;
  const Result<std::optional<std::string>> name = home.hostName(host);
  if (name || host) {
    FARGPU_LET(pairing, home.pairing(host));
    if (names.size() > 1)
      report.line("hosts", fmt::format("{}; this is {}", fmt::join(names, ", "), name->value_or("")));
    describeHost(report, pairing);
  } else {
    report.json["host"] = nullptr;
    report.line("hosts", fmt::format("{}; choose one with --host", fmt::join(names, ", ")));
  }
  describeNode(report);
  FARGPU_TRY(describeServing(report, home));
  fmt::print("{}",
             asJson ? report.json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n" : report.text);
  if (!report.healthy) return Error{"the paired host cannot be used"};
  return Ok{};
}

}  // namespace fargpu::cli
