#pragma once

#include <condition_variable>
#include <deque>
#include <list>

#include "backend/listener/accounts.h"
#include "backend/listener/caches.h"
#include "backend/listener/gpu_watch.h"
#include "backend/listener/grant.h"
#include "backend/listener/holdings.h"
#include "backend/listener/tenant.h"
#include "backend/sandbox/shared_memory.h"

namespace fargpu::listener {

struct Settings {
  std::string program;  // Our own executable.
  std::string driver;
  worker::Gpus gpus;
  FindGrant findGrant;
  bool allowCleartext = false;
  bool dropPrivileges = true;
  std::filesystem::path home;  // Closed to workers, but for a folder in it for each invite.
  std::chrono::seconds lease = kDefaultLease;
  Caches::Settings caches;
  std::string release = "unknown";  // Of fargpu, as clients are told it.
  std::function<std::string(const std::string& name, const std::string& question)> answer;  // See askHost().
};

// Owns the host's port. Checks who connects, starts a worker for each session, and hands it the session's lanes.
class Listener {
 public:
  Listener(Settings settings, HostKey key, Fd socket);

  // Its threads use this object until the process ends.
  [[noreturn]] void run();

  // Starts no more sessions, and returns when those that are running have ended.
  void drain();

  Snapshot snapshot();
  Caches& caches() { return caches_; }

 private:
  class Stranger;
  // What NVML has shown of a worker. The counts are of readings in a row.
  struct Findings {
    std::int64_t unreported = 0, lastUnreported = 0;
    int over = 0, unlisted = 0;
    std::string verdict;  // Why it must end; empty if it need not.
    bool ended = false;
  };

  struct Session {
    const Application* application = nullptr;
    int lanes = -1;
    worker::Usage* usage = nullptr;
    const WorkerProcess* process = nullptr;
    const worker::Gpus* gpus = nullptr;
    SessionState state;  // The part that never changes.
    Accounts::Share* share = nullptr;
    const Tenant* tenant = nullptr;
    Findings findings;
  };

  struct Ending {
    SessionId session;
    std::string name, reason;
  };

  [[noreturn]] void keepHouse();
  Result<WorkerProcess> takeWorker(const Application& application, const Grant& grant, const worker::Gpus& gpus);
  Status checkHolding(const Application& application, const worker::Gpus& gpus);
  Stock reserve(const Application& application, const Reservation& wanted, const Grant& grant,
                const worker::Gpus& gpus);
  void forgetEndedPods();
  std::string whyOver(const std::string& name, const SessionId& session);
  void serve(Fd socket, Stranger& stranger);
  Status admit(Fd socket, Stranger& stranger);
  void passLane(const Preamble& preamble, int socket);
  Result<Grant> authenticate(const Application& application) const;
  Result<worker::Gpus> grantedGpus(const Grant& grant, const Application& application) const;
  Status runSession(std::unique_ptr<Stream> stream, const Application& application, const Grant& grant,
                    const worker::Gpus& gpus, const Admission& admission);
  std::string supervise(WorkerProcess& process, Session& session, const Application& application);
  worker::ClientProcesses listProcesses(const Application& asker, const worker::Gpus& gpus, std::size_t gpu);

  [[noreturn]] void auditWorkers();
  bool needsAudit(const Session& session) const;
  static void audit(Session& session, const GpuWatch::Holdings& holdings);
  void judgeExcess();

  const Settings settings_;
  const HostKey key_;
  const Fd socket_;
  Secret sharingSeed_{};
  Accounts accounts_;
  Caches caches_;
  Holdings holdings_{settings_.lease, Clock::now()};
  sandbox::SharedMemoryFolders sharedMemory_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable strangerLeft_, sessionsChanged_;
  std::list<int> strangers_;  // The sockets of those not yet authenticated, oldest first.
  std::map<SessionId, Session> sessions_;
  std::deque<Ending> endings_;  // The latest, for clients that come back too late.
  std::optional<WorkerProcess> spare_;
  std::map<std::string, InviteTotals> totals_;  // Without the traffic of running sessions.
  std::map<PodName, PodTotals> podTotals_;      // Likewise.
  std::atomic<std::uint64_t> refusals_ = 0;
  Clock::time_point nextFolderCheck_;
  bool draining_ = false;
};

}  // namespace fargpu::listener
