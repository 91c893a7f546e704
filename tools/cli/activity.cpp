#include "tools/cli/activity.h"

#include <nlohmann/json.hpp>

#include "backend/worker/visible_gpus.h"
#include "tools/cli/words.h"
#include "transport/base/log.h"

namespace fargpu::cli {

// Missing and unknown keys do no harm, so the two ends may be of different releases.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Activity::Gpu, name, uuid, sessions, memory, total, reserved)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Activity::Session, invite, peer, transport, cleartext, worker, pid,
                                                seconds, memory, received, sent, pod)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Activity::Totals, started, received, sent, cached)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Activity, gpus, sessions, invites, refusals, draining)

namespace {

constexpr std::string_view kAskActivity = "activity", kAskToClear = "clear ", kCleared = "cleared";

}  // namespace

Reporter::Reporter(listener::Settings& settings, const Invite& asOperator)
    : operatorName_(asOperator.name), gpus_(settings.gpus), findGrant_(settings.findGrant) {
  settings.findGrant = [this, grant = listener::Grant{sha256(asOperator.secret)}](const std::string& name) {
    return name == operatorName_ ? std::optional(grant) : findGrant_(name);
  };
  settings.answer = [this](const std::string& name, const std::string& question) { return answer(name, question); };
}

std::string Reporter::answer(const std::string& name, std::string_view question) const {
  if (question == kAskActivity) return toJson(activityFor(name));
  if (name != operatorName_ || !question.starts_with(kAskToClear)) return "";
  listener_->caches().clearMemory(std::string(question.substr(kAskToClear.size())));
  return std::string(kCleared);
}

Activity Reporter::activityFor(const std::string& name) const {
  listener::Snapshot now = listener_->snapshot();
  const auto sees = [&](const std::string& invite) { return name == operatorName_ || name == invite; };
  Activity seen{.refusals = name == operatorName_ ? now.refusals : 0, .draining = now.draining};

  const Result<std::optional<listener::Grant>> found = findGrant_(name);
  const std::optional<listener::Grant> grant = name == operatorName_ ? listener::Grant{}
                                               : found               ? *found
                                                                     : std::nullopt;
  if (!grant) return seen;
  for (unsigned i = 0; i < (grant->gpus.empty() ? gpus_.count : grant->gpus.size()); ++i) {
    const worker::Gpu* gpu = grant->gpus.empty() ? &gpus_.list[i] : worker::findGpu(gpus_, grant->gpus[i]);
    if (gpu == nullptr) continue;
    seen.gpus.push_back({.name = gpu->name.data(),
                         .uuid = gpu->uuid.data(),
                         .total = gpu->memory,
                         .reserved = now.reserved[gpu->uuid.data()]});
  }

  for (const listener::SessionState& each : now.sessions) {
    if (!sees(each.invite)) continue;
    const auto age = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - each.started);
    Activity::Session& session = seen.sessions.emplace_back(Activity::Session{
        each.invite, each.peer, each.transport, each.cleartext, each.worker, each.program,
        static_cast<std::uint64_t>(age.count()), 0, each.traffic.received, each.traffic.sent, each.pod});
    for (Activity::Gpu& gpu : seen.gpus) {
      const auto used = each.memory.find(gpu.uuid);
      if (used == each.memory.end()) continue;
      ++gpu.sessions;
      gpu.memory += used->second;
      session.memory += used->second;
    }
  }
  for (const auto& [invite, totals] : now.totals) {
    if (sees(invite)) seen.invites[invite] = {totals.sessions, totals.traffic.received, totals.traffic.sent};
  }
  for (const auto& [pod, totals] : now.pods) {
    if (sees(pod.invite)) seen.pods.push_back({pod.invite, pod.pod, totals.traffic.received, totals.traffic.sent});
  }
  for (const auto& [invite, bytes] : now.cachedInMemory) {
    if (sees(invite)) seen.invites[invite].cached = bytes;
  }
  return seen;
}

Result<Activity> activityOf(const Pairing& host) {
  FARGPU_LET(answer, askHost(host, std::string(kAskActivity)));
  try {
    auto activity = nlohmann::json::parse(answer).get<Activity>();
    for (Activity::Gpu& gpu : activity.gpus) {
      for (std::string* text : {&gpu.name, &gpu.uuid}) *text = printable(*text);
    }
    for (Activity::Session& session : activity.sessions) {
      for (std::string* text : {&session.invite, &session.peer, &session.transport, &session.pod})
        *text = printable(*text);
    }
    std::erase_if(activity.invites, [](const auto& each) { return !checkName(each.first); });
    return activity;
  } catch (const nlohmann::json::exception&) {
    return Error{"the host's report cannot be read; use the same release of fargpu at both ends"};
  }
}

Status clearMemoryCache(const Pairing& host, const std::string& name) {
  FARGPU_LET(answer, askHost(host, std::string(kAskToClear) + name));
  if (answer != kCleared) return Error{"`fargpu serve` did not clear its memory; restart it"};
  return Ok{};
}

std::string toJson(const Activity& activity) {
  return nlohmann::json(activity).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string sessionTable(const Activity& now, const Activity* before, Clock::duration since) {
  const auto row = [&](const std::array<std::string, 10>& cells) {
    return fmt::format("{:<12} {:<15} {:>7} {:>8} {:>10} {:>10} {:>10}", cells[0], cells[1], cells[2], cells[3],
                       cells[4], cells[5], cells[6]) +
           (before != nullptr ? fmt::format(" {:>10} {:>10}", cells[7], cells[8]) : "") + "  " + cells[9] + "\n";
  };
  std::string table = row({"INVITE", "FROM", "PID", "TIME", "MEMORY", "UP", "DOWN", "UP NOW", "DOWN NOW", "LINK"});
  for (const Activity::Session& each : now.sessions) {
    Activity::Session earlier;
    for (const Activity::Session& old : (before != nullptr ? *before : now).sessions) {
      if (old.worker == each.worker) earlier = old;
    }
    const auto rate = [&](std::uint64_t total, std::uint64_t then) {
      if (before == nullptr) return std::string();
      return rateText(static_cast<double>(total - std::min(total, then)) /
                      std::chrono::duration<double>(since).count());
    };
    table += row({each.invite, each.peer, std::to_string(each.pid),
                  fmt::format("{}:{:02}:{:02}", each.seconds / 3600, each.seconds / 60 % 60, each.seconds % 60),
                  sizeText(each.memory), sizeText(each.received), sizeText(each.sent),
                  rate(each.received, earlier.received), rate(each.sent, earlier.sent),
                  each.transport + (each.transport.empty() ? "" : ", ") + (each.cleartext ? "cleartext" : "TLS") +
                      (each.pod.empty() ? "" : ", for " + each.pod)});
  }
  return table;
}

}  // namespace fargpu::cli
