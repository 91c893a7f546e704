#pragma once

#include "backend/listener/listener.h"
#include "tools/cli/home.h"

// What a running `fargpu serve` is doing, and how other commands ask it. Its operator sees everything, and a client
// what belongs to its own invite.
namespace fargpu::cli {

struct Activity {
  struct Gpu {
    std::string name, uuid;
    std::uint64_t sessions = 0, memory = 0, total = 0, reserved = 0;
  };
  struct Session {
    std::string invite, peer, transport;
    bool cleartext = false;
    std::uint64_t worker = 0, pid = 0, seconds = 0, memory = 0, received = 0, sent = 0;
    std::string pod;  // NAMESPACE/POD/CONTAINER, or empty.
  };
  struct Pod {
    std::string invite, name;
    std::uint64_t received = 0, sent = 0;
  };
  struct Totals {
    std::uint64_t started = 0, received = 0, sent = 0, cached = 0;
  };

  std::vector<Gpu> gpus;
  std::vector<Session> sessions;
  std::map<std::string, Totals> invites;
  std::vector<Pod> pods;  // Only for the metrics.
  std::uint64_t refusals = 0;
  bool draining = false;
};

// The side of `serve`.
class Reporter {
 public:
  // Sets `settings` to admit `asOperator` and to send questions here. Call watch() before the listener runs.
  Reporter(listener::Settings& settings, const Invite& asOperator);
  Reporter(const Reporter&) = delete;
  void watch(listener::Listener& listener) { listener_ = &listener; }

  Activity everything() const { return activityFor(operatorName_); }

 private:
  Activity activityFor(const std::string& name) const;
  std::string answer(const std::string& name, std::string_view question) const;

  const std::string operatorName_;
  const worker::Gpus gpus_;
  const listener::FindGrant findGrant_;
  listener::Listener* listener_ = nullptr;
};

// Its texts are printable.
Result<Activity> activityOf(const Pairing& host);

// For the operator. An empty name is everyone's.
Status clearMemoryCache(const Pairing& host, const std::string& name);

std::string toJson(const Activity& activity);

// Given how things stood `since` ago, it shows rates too.
std::string sessionTable(const Activity& now, const Activity* before = nullptr, Clock::duration since = {});

}  // namespace fargpu::cli
