// The listener's side of a session, from its worker's start to its end.
#include <kj/common.h>
#include <poll.h>
#include <sys/wait.h>

#include <cmath>
#include <numeric>

#include "backend/listener/listener.h"
#include "backend/worker/visible_gpus.h"
#include "transport/auth/hmac.h"
#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxEndings = 4096;

// Workers count programs, but only once CUDA starts. Each may have a session for NVML too, and so may a few monitors.
std::size_t mostSessionsFor(const Grant& grant) {
  constexpr std::size_t kMonitors = 8;
  return std::min(grant.sessions != 0 ? 2 * std::size_t{grant.sessions} + kMonitors : SIZE_MAX,
                  worker::kMaxSessionsForName);
}

// A cluster has one invite, so a container gets the part of its sessions that it has of the host's memory.
std::size_t mostSessionsOfContainer(const Application& application, const worker::Gpus& its, const worker::Gpus& all) {
  constexpr std::size_t kLeast = 8;
  const auto memoryOf = [](const worker::Gpus& gpus) {
    return std::transform_reduce(gpus.list.begin(), gpus.list.end(), 1.0, std::plus(),
                                 [](const worker::Gpu& gpu) { return static_cast<double>(gpu.memory); });
  };
  const double memory =
      std::min(memoryOf(its), application.nodeMemory != 0 ? static_cast<double>(application.nodeMemory) : HUGE_VAL);
  return std::max<std::size_t>(kLeast, std::lround(worker::kMaxSessionsForName * memory / memoryOf(all)));
}

}  // namespace

Status Listener::checkHolding(const Application& application, const worker::Gpus& gpus) {
  if (application.holder.empty() || holdings_.holds({application.name, application.holder}, gpus, Clock::now()))
    return Ok{};
  return Error{"this container's machine does not hold its GPU; if that lasts, another pod has it: delete this one"};
}

// With `mutex_` held.
Result<WorkerProcess> Listener::takeWorker(const Application& application, const Grant& grant,
                                           const worker::Gpus& gpus) {
  if (draining_) return Error{"it is about to stop, and starts no new sessions; try again when it is back"};
  FARGPU_TRY(checkHolding(application, gpus));
  std::size_t ofInvite = 0, ofNode = 0;
  for (const auto& [id, session] : sessions_) {
    if (session.application->name != application.name) continue;
    ++ofInvite;
    if (session.application->node == application.node) ++ofNode;
  }
  const auto tooMany = [](const char* who, std::size_t count) {
    return Error{fmt::format("this {} already has {} sessions, NVML's among them; end some programs", who, count)};
  };
  if (ofInvite >= mostSessionsFor(grant)) return tooMany("invite", ofInvite);
  if (!application.holder.empty() && ofNode >= mostSessionsOfContainer(application, gpus, settings_.gpus))
    return tooMany("container", ofNode);
  std::optional<WorkerProcess> spare = std::move(spare_);
  spare_.reset();
  if (spare && !awaitFd(spare->ledger(), 0, 0ms)) return std::move(*spare);
  return WorkerProcess::start(settings_.program, "worker", settings_.driver);
}

Status Listener::runSession(std::unique_ptr<Stream> stream, const Application& application, const Grant& grant,
                            const worker::Gpus& gpus, const Admission& admission) {
  Accounts::Share share(accounts_, application, {grant.memory, grant.pinned, grant.sessions});
  const Tenant tenant = tenantOf(grant, application, settings_.home);
  const auto sharedMemory = sharedMemory_.of(toHex(tenant.identity));  // It must outlast the worker.
  FARGPU_LET(usageMemory, sealedMemory("fargpu-usage", sizeof(worker::Usage)));
  FARGPU_LET(usage, Mapping::shared(usageMemory.get(), sizeof(worker::Usage)));

  std::unique_lock lock(mutex_);
  Result<WorkerProcess> process = takeWorker(application, grant, gpus);
  Session* session = nullptr;
  if (process) {
    const SessionState state{application.name,
                             peerAddress(stream->socket()).host,
                             static_cast<std::uint32_t>(process->pid()),
                             application.caller.pid,
                             Clock::now(),
                             application.cleartext,
                             application.pod};
    session = &sessions_[admission.session];
    *session = {&application, process->lanes(), reinterpret_cast<worker::Usage*>(usage.data()), &*process, &gpus, state,
                &share,       &tenant};
    noteUse(tenant);
    ++totals_[application.name].sessions;
  }
  sessionsChanged_.notify_all();
  lock.unlock();
  if (!process) return refuse(*stream, process.error());
  std::string ending = "did not start";
  const auto unlist = kj::defer([&] {
    const Traffic traffic = process->traffic();
    lock.lock();
    sessions_.erase(admission.session);
    totals_[application.name].traffic += traffic;
    if (!application.pod.empty()) {
      PodTotals& ofPod = podTotals_[{application.name, application.pod}];
      ofPod.traffic += traffic;
      ofPod.lastSeen = Clock::now();
    }
    if (endings_.size() == kMaxEndings) endings_.pop_back();
    endings_.push_front({admission.session, application.name, ending});
    sessionsChanged_.notify_all();
    lock.unlock();
  });

  // The pods of a cluster would find each other's uploads in their invite's cache.
  const Caches::Stores stores =
      application.holder.empty() ? caches_.storesFor(application.name, grant) : Caches::Stores{};
  worker::Setup setup{admission.sessionKey, application.cleartext,  settings_.dropPrivileges, share.limits(), gpus,
                      settings_.lease,      stores.data != nullptr, stores.modules != nullptr};
  settings_.home.native().copy(setup.home.data(), PATH_MAX - 1);
  tenant.folder.native().copy(setup.folder.data(), PATH_MAX - 1);
  sharedMemory->native().copy(setup.sharedMemory.data(), PATH_MAX - 1);
  // Each `fargpu run` with no host has a listener of its own, and their programs are all the user's.
  if (settings_.dropPrivileges) setup.sharingKey = hmacSha256(sharingSeed_, tenant.identity);
  std::vector<int> shared = {usageMemory.get()};
  for (const auto& store : {stores.data, stores.modules}) {
    if (store) shared.push_back(store->file());
  }
  FARGPU_TRY(sendPacket(process->ledger(), bytesOf(setup), shared));
  FARGPU_TRY(sendAdmission(*stream, admission));
  stream.reset();

  const pid_t pid = process->pid();
  log("{} started a session, in process {}", application.name, pid);
  ending = supervise(*process, *session, application);
  process->stop();
  lock.lock();
  session->findings = {.ended = true};
  share.clear();
  for (worker::GpuUsage& each : *session->usage) each.contexts = 0;
  lock.unlock();
  log("{}'s session in process {} {}", application.name, pid, ending);
  return Ok{};
}

// For a pod, or under a node's limit, only those of the same node. Nodes may number a GPU differently.
worker::ClientProcesses Listener::listProcesses(const Application& asker, const worker::Gpus& gpus, std::size_t gpu) {
  worker::ClientProcesses found;
  if (gpu >= gpus.count) return found;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, session] : sessions_) {
    const Application& other = *session.application;
    const bool ownNodeOnly = asker.nodeMemory != 0 || !asker.holder.empty();
    if (other.name != asker.name || (ownNodeOnly && other.node != asker.node)) continue;
    const worker::Gpu* same = worker::findGpu(*session.gpus, gpus.list[gpu].uuid.data());
    if (same == nullptr) continue;
    const worker::GpuUsage* used = &(*session.usage)[same - session.gpus->list.data()];
    const auto hasContext = [](const worker::GpuUsage& each) { return each.contexts != 0; };
    if (!hasContext(*used)) continue;
    const bool first = std::none_of<const worker::GpuUsage*>(session.usage->data(), used, hasContext);
    const bool visible = other.caller.pidNamespace == asker.caller.pidNamespace;
    found.list.at(found.count++) = {.pid = visible ? other.caller.pid : 0,
                                    .bytes = used->bytes + (first ? session.findings.unreported : 0)};
  }
  return found;
}

// Keeps the worker's accounts until it ends, or must be ended. Returns which, in words.
std::string Listener::supervise(WorkerProcess& process, Session& session, const Application& application) {
  const auto dismiss = [&](std::string_view why) {
    why.copy(session.usage->farewell.data(), session.usage->farewell.size() - 1);
    if (sendPacket(process.lanes(), bytesOf(worker::kInviteEnded))) awaitFd(process.ledger(), 0, 1s);
  };
  for (auto nextCheck = Clock::now() + 1s;;) {
    if (Clock::now() >= nextCheck) {
      nextCheck = Clock::now() + 1s;
      // A record that cannot be read just now is no reason to end running work.
      if (settings_.findGrant(application.name) && !authenticate(application)) {
        dismiss("the invite was revoked, or has expired");
        return "was ended with its invite";
      }
      const Status held = checkHolding(application, *session.gpus);
      std::unique_lock lock(mutex_);
      const std::string verdict = held ? session.findings.verdict : held.error().message;
      lock.unlock();
      if (!verdict.empty()) {
        dismiss(verdict);
        return "was ended, as " + verdict;
      }
    }
    if (!awaitFd(process.ledger(), POLLIN, 1s)) continue;
    worker::Charge charge;
    if (!receivePacket(process.ledger(), mutableBytesOf(charge), 0ms)) break;
    const Status answered =
        charge.kind == worker::Charge::Kind::kList
            ? sendPacket(process.ledger(), bytesOf(listProcesses(application, *session.gpus, charge.key)))
            : sendPacket(process.ledger(), bytesOf(session.share->charge(charge)));
    if (!answered) break;
  }
  const int status = process.stop();
  if (WIFSIGNALED(status)) return fmt::format("was killed by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) == worker::kFailed) return "failed; the log of `fargpu serve` says why";
  if (WEXITSTATUS(status) != worker::kClientAbsent) return "ended";
  return fmt::format("was ended, as its client had closed the connection or was away for more than the lease of {} s",
                     settings_.lease.count());
}

}  // namespace fargpu::listener
