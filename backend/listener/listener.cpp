#include "backend/listener/listener.h"

#include <fcntl.h>
#include <kj/common.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "backend/listener/link_probe.h"
#include "backend/worker/visible_gpus.h"
#include "transport/auth/hmac.h"
#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxStrangers = 1024, kMaxEndings = 4096;

// Workers count programs, but only once CUDA starts. Each may have a session for NVML too, and so may a few monitors.
std::size_t mostSessionsFor(const Grant& grant) {
  constexpr std::size_t kMonitors = 8;
  return std::min(grant.sessions != 0 ? 2 * std::size_t{grant.sessions} + kMonitors : SIZE_MAX,
                  worker::kMaxSessionsForName);
}

// Returns the first entry that names none of `among`.
Result<worker::Gpus, std::string> chooseGpus(const worker::Gpus& among, const std::vector<std::string>& entries) {
  if (entries.empty()) return among;
  worker::Gpus chosen;
  for (const std::string& entry : entries) {
    const worker::Gpu* gpu = worker::findGpu(among, entry);
    if (gpu == nullptr) return entry;
    if (worker::findGpu(chosen, gpu->uuid.data()) == nullptr) chosen.list[chosen.count++] = *gpu;
  }
  return chosen;
}

// Reads no further, as what follows may be a worker's. Empty if nothing was sent, as by the lanes of a client that gave
// up.
Result<std::optional<Preamble>> readPreamble(int socket) {
  Preamble preamble;
  const auto deadline = Clock::now() + kSetUpTime;
  for (MutableBytes left = mutableBytesOf(preamble); !left.empty();) {
    const auto wait = std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), 0ms);
    const ssize_t size = awaitFd(socket, POLLIN, wait) ? ::recv(socket, left.data(), left.size(), MSG_DONTWAIT) : 0;
    if (size <= 0 && left.size() == sizeof preamble) return std::optional<Preamble>();
    if (size <= 0) return Error{"it sent no greeting"};
    if (preamble.magic != Preamble::kMagic) return Error{"it does not speak fargpu's protocol"};
    left = left.subspan(size);
  }
  return std::optional(preamble);
}

}  // namespace

// A place among the unauthenticated. When all are taken the oldest is cut off, so that idlers cannot shut clients out.
class Listener::Stranger {
 public:
  Stranger(Listener& listener, int socket) : listener_(listener), socket_(::fcntl(socket, F_DUPFD_CLOEXEC, 0)) {
    std::unique_lock lock(listener.mutex_);
    if (listener.strangers_.size() >= kMaxStrangers) ::shutdown(listener.strangers_.front(), SHUT_RDWR);
    listener.strangerLeft_.wait(lock, [&] { return listener.strangers_.size() < kMaxStrangers; });
    listener.strangers_.push_back(socket_.get());
  }
  Stranger(const Stranger&) = delete;
  ~Stranger() { leave(); }

  void leave() {
    const std::lock_guard lock(listener_.mutex_);
    if (std::exchange(left_, true)) return;
    listener_.strangers_.erase(std::find(listener_.strangers_.begin(), listener_.strangers_.end(), socket_.get()));
    socket_ = Fd();
    listener_.strangerLeft_.notify_one();
  }

 private:
  Listener& listener_;
  Fd socket_;  // Our own copy, so that its number stays ours for as long as it is listed.
  bool left_ = false;
};

Listener::Listener(Settings settings, HostKey key, Fd socket)
    : settings_(std::move(settings)), key_(std::move(key)), socket_(std::move(socket)), caches_(settings_.caches) {
  fillRandom(sharingSeed_);
}

// Starting a worker is most of a session's start-up, so one is kept waiting.
void Listener::keepHouse() {
  for (;;) {
    try {
      caches_.tidy(settings_.findGrant);
      std::unique_lock lock(mutex_);
      if (!spare_) {
        lock.unlock();
        Result<WorkerProcess> started = WorkerProcess::start(settings_.program, "worker", settings_.driver);
        lock.lock();
        if (started) spare_.emplace(std::move(*started));
      }
      sessionsChanged_.wait_for(lock, 1s);
    } catch (const std::exception& problem) {
      logLine(problem.what());
    }
    std::this_thread::sleep_for(30ms);  // Not while a session is starting.
  }
}

void Listener::drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  if (!sessions_.empty()) log("waiting for {} running sessions to end; signal again to end them", sessions_.size());
  sessionsChanged_.wait(lock, [&] { return sessions_.empty(); });
}

void Listener::run() {
  std::thread([this] { keepHouse(); }).detach();
  std::thread([this] { auditWorkers(); }).detach();
  for (;;) {
    Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    try {
      if (!socket) throw std::system_error(errno, std::generic_category());
      auto stranger = std::make_unique<Stranger>(*this, socket.get());
      std::thread([this, socket = std::move(socket), stranger = std::move(stranger)]() mutable {
        serve(std::move(socket), *stranger);
      }).detach();
    } catch (const std::exception& problem) {
      log("cannot take a connection: {}", problem.what());
      std::this_thread::sleep_for(100ms);
    }
  }
}

void Listener::serve(Fd socket, Stranger& stranger) {
  const std::string peer = peerAddress(socket.get()).text();
  try {
    if (const Status admitted = admit(std::move(socket), stranger); !admitted) {
      ++refusals_;
      log("refused {}: {}", peer, admitted.error().message);
    }
  } catch (const std::exception& problem) {
    log("could not serve {}: {}", peer, problem.what());
  }
}

void Listener::passLane(const Preamble& preamble, int socket) {
  std::unique_lock lock(mutex_);
  // A first lane may overtake its application.
  sessionsChanged_.wait_for(lock, preamble.purpose == Preamble::Purpose::kLane ? kSetUpTime / 4 : 0s,
                            [&] { return sessions_.contains(preamble.session); });
  const auto session = sessions_.find(preamble.session);
  // Otherwise the connection just closes, which tells a stranger nothing.
  if (session != sessions_.end()) std::ignore = sendPacket(session->second.lanes, bytesOf(preamble.lane), {&socket, 1});
}

std::string Listener::whyOver(const std::string& name, const SessionId& session) {
  const std::lock_guard lock(mutex_);
  if (sessions_.contains(session)) return "";
  for (const Ending& ending : endings_) {
    if (ending.session == session && ending.name == name) return "the session " + ending.reason;
  }
  return "it does not know this session; `fargpu serve` was probably restarted";
}

Result<Grant> Listener::authenticate(const Application& application) const {
  const Error unknown{"the invite's secret is wrong, or it was revoked; get a new one with `fargpu invite`"};
  if (!checkName(application.name)) return unknown;
  const Result<std::optional<Grant>> found = settings_.findGrant(application.name);
  if (!found) {
    logLine(found.error().message);
    return Error{"the host cannot read its record of this invite; see its log"};
  }
  const std::optional<Grant>& grant = *found;
  if (!grant || !equalInConstantTime(grant->secretDigest, sha256(application.secret))) return unknown;
  if (grant->expired()) return Error{"the invite has expired; get a new one with `fargpu invite`"};
  if (application.cleartext && !settings_.allowCleartext) {
    return Error{"it requires encryption; pair without --cleartext, or serve with --allow-cleartext"};
  }
  return *grant;
}

Result<worker::Gpus> Listener::grantedGpus(const Grant& grant, const Application& application) const {
  const auto granted = chooseGpus(settings_.gpus, grant.gpus);
  if (!granted)
    return Error{"the invite grants GPU " + granted.error() + ", which the host does not have; make it anew"};
  const auto narrowed = chooseGpus(*granted, application.nodeGpus);
  if (narrowed) return *narrowed;
  return Error{
      fmt::format("the node asks for GPU {}, which is not among the {} that the invite grants; mend its --gpus",
                  printable(narrowed.error().substr(0, 64)), granted->count)};
}

Status Listener::admit(Fd socket, Stranger& stranger) {
  tuneTcp(socket.get());
  FARGPU_LET(greeting, readPreamble(socket.get()));
  if (!greeting) return Ok{};
  const Preamble& preamble = *greeting;
  if (preamble.purpose != Preamble::Purpose::kApply) {
    passLane(preamble, socket.get());
    return Ok{};
  }

  auto stream = std::make_unique<Stream>(std::move(socket));
  FARGPU_LET(application, receiveApplication(*stream, key_, Clock::now() + kSetUpTime));
  if (const Status near = checkVersions(preamble.version, kProtocolVersion); !near)
    return refuse(*stream, near.error());
  const Result<Grant> grant = authenticate(application);
  const Result<worker::Gpus> gpus = grant ? grantedGpus(*grant, application) : grant.error();
  if (!gpus) return refuse(*stream, gpus.error());
  stranger.leave();

  Admission admission{.carrier = describeCarrier(),
                      .memory = grant->memory,
                      .lease = settings_.lease,
                      .release = settings_.release,
                      .cudaVersion = settings_.gpus.cudaVersion};
  FARGPU_TRY(deriveSession(*stream, admission));
  if (application.asksAbout) admission.refusal = whyOver(application.name, *application.asksAbout);
  for (unsigned i = 0; i < gpus->count; ++i) admission.gpus.emplace_back(gpus->list[i].name.data());
  if (application.probesLink) return answerLinkProbe(*stream, admission, application.cleartext);
  if (!application.question.empty() && settings_.answer)
    return sendAnswer(*stream, admission, settings_.answer(application.name, application.question));
  if (!application.wantsSession) return sendAdmission(*stream, admission);
  return runSession(std::move(stream), application, *grant, *gpus, admission);
}

// With `mutex_` held.
Result<WorkerProcess> Listener::takeWorker(const std::string& name, const Grant& grant) {
  if (draining_) return Error{"it is about to stop, and starts no new sessions; try again when it is back"};
  const auto same = [&](const auto& each) { return each.second.name == name; };
  if (const std::size_t count = std::count_if(sessions_.begin(), sessions_.end(), same);
      count >= mostSessionsFor(grant)) {
    return Error{fmt::format("this invite already has {} sessions, NVML's among them; end some programs", count)};
  }
  std::optional<WorkerProcess> spare = std::move(spare_);
  spare_.reset();
  if (spare && !awaitFd(spare->ledger(), 0, 0ms)) return std::move(*spare);
  return WorkerProcess::start(settings_.program, "worker", settings_.driver);
}

Status Listener::runSession(std::unique_ptr<Stream> stream, const Application& application, const Grant& grant,
                            const worker::Gpus& gpus, const Admission& admission) {
  Accounts::Share share(accounts_, application, {grant.memory, grant.pinned, grant.sessions});
  const auto sharedMemory = sharedMemory_.of(grant.tenant());  // It must outlast the worker.
  FARGPU_LET(usageMemory, sealedMemory("fargpu-usage", sizeof(worker::Usage)));
  FARGPU_LET(usage, Mapping::shared(usageMemory.get(), sizeof(worker::Usage)));

  std::unique_lock lock(mutex_);
  Result<WorkerProcess> process = takeWorker(application.name, grant);
  Session* session = nullptr;
  if (process) {
    const SessionState state{application.name,
                             peerAddress(stream->socket()).host,
                             static_cast<std::uint32_t>(process->pid()),
                             application.caller.pid,
                             Clock::now(),
                             application.cleartext};
    session = &sessions_[admission.session];
    *session = {application.name,
                process->lanes(),
                application.caller,
                reinterpret_cast<worker::Usage*>(usage.data()),
                &*process,
                &gpus,
                state,
                application.node,
                &share};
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
    if (endings_.size() == kMaxEndings) endings_.pop_back();
    endings_.push_front({admission.session, application.name, ending});
    sessionsChanged_.notify_all();
    lock.unlock();
  });

  const Caches::Stores stores = caches_.storesFor(application.name, grant);
  worker::Setup setup{admission.sessionKey, application.cleartext,  settings_.dropPrivileges, share.limits(), gpus,
                      settings_.lease,      stores.data != nullptr, stores.modules != nullptr};
  settings_.home.native().copy(setup.home.data(), PATH_MAX - 1);
  grant.folderIn(settings_.home).native().copy(setup.folder.data(), PATH_MAX - 1);
  sharedMemory->native().copy(setup.sharedMemory.data(), PATH_MAX - 1);
  // Each `fargpu run` with no host has a listener of its own, and their programs are all the user's.
  if (settings_.dropPrivileges) setup.sharingKey = hmacSha256(sharingSeed_, grant.identity());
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

// Under a node's limit, only those that share it. Nodes may number a GPU differently.
worker::ClientProcesses Listener::listProcesses(const Application& asker, const worker::Gpus& gpus, std::size_t gpu) {
  worker::ClientProcesses found;
  if (gpu >= gpus.count) return found;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, session] : sessions_) {
    if (session.name != asker.name || (asker.nodeMemory != 0 && session.node != asker.node)) continue;
    const worker::Gpu* same = worker::findGpu(*session.gpus, gpus.list[gpu].uuid.data());
    if (same == nullptr) continue;
    const worker::GpuUsage* used = &(*session.usage)[same - session.gpus->list.data()];
    const auto hasContext = [](const worker::GpuUsage& each) { return each.contexts != 0; };
    if (!hasContext(*used)) continue;
    const bool first = std::none_of<const worker::GpuUsage*>(session.usage->data(), used, hasContext);
    const bool visible = session.caller.pidNamespace == asker.caller.pidNamespace;
    found.list.at(found.count++) = {.pid = visible ? session.caller.pid : 0,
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
      std::unique_lock lock(mutex_);
      const std::string verdict = session.findings.verdict;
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
