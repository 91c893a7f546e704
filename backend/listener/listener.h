#pragma once

#include <condition_variable>
#include <list>

#include "backend/listener/accounts.h"
#include "backend/listener/grant.h"
#include "backend/listener/worker_process.h"

namespace fargpu::listener {

struct Settings {
  std::string program;  // Our own executable.
  std::string driver;
  worker::Gpus gpus;
  FindGrant findGrant;
  bool allowCleartext = false;
  bool dropPrivileges = true;
};

// Owns the host's port. Checks who connects, starts a worker for each session, and hands it the session's lanes.
class Listener {
 public:
  Listener(Settings settings, HostKey key, Fd socket)
      : settings_(std::move(settings)), key_(std::move(key)), socket_(std::move(socket)) {}

  // Its threads use this object until the process ends.
  [[noreturn]] void run();

 private:
  class Stranger;
  struct Session {
    std::string name;
    int lanes = -1;
    Caller caller;
    const worker::Usage* usage = nullptr;
  };

  void serve(Fd socket, Stranger& stranger);
  Status admit(Fd socket, Stranger& stranger);
  void passLane(const Preamble& preamble, int socket);
  Result<Grant> authenticate(const Application& application) const;
  Result<worker::Gpus> grantedGpus(const Grant& grant) const;
  Status runSession(std::unique_ptr<Stream> stream, const Application& application, const Grant& grant,
                    const worker::Gpus& gpus, Admission admission);
  std::string supervise(WorkerProcess& process, Accounts::Share& share, const Application& application);
  worker::ClientProcesses listProcesses(const Application& asker, std::size_t gpu);

  const Settings settings_;
  const HostKey key_;
  const Fd socket_;
  Accounts accounts_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable strangerLeft_;
  std::list<int> strangers_;  // The sockets of those not yet authenticated, oldest first.
  std::map<SessionId, Session> sessions_;
};

}  // namespace fargpu::listener
