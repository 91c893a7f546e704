#include "backend/listener/listener.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <thread>

#include "backend/listener/link_probe.h"
#include "backend/worker/visible_gpus.h"
#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxStrangers = 1024;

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
      forgetEndedPods();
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

// With `mutex_` held.
void Listener::forgetEndedPods() {
  const auto now = Clock::now();
  for (const auto& [id, session] : sessions_) {
    if (!session.state.pod.empty()) podTotals_[{session.state.invite, session.state.pod}].lastSeen = now;
  }
  std::erase_if(podTotals_, [&](const auto& each) { return now - each.second.lastSeen > settings_.lease; });

  if (settings_.home.empty() || now < nextFolderCheck_) return;
  nextFolderCheck_ = now + 1h;
  for (const auto& [id, session] : sessions_) noteUse(*session.tenant);
  removeIdlePodFolders(settings_.home);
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
  FARGPU_TRY(checkPod(application));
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

Stock Listener::reserve(const Application& application, const Reservation& wanted, const Grant& grant,
                        const worker::Gpus& gpus) {
  const std::lock_guard lock(mutex_);
  Stock stock{.draining = draining_};
  stock.gpus =
      holdings_.reserve({application.name, application.holder}, wanted, {gpus, grant.memory, draining_}, Clock::now());
  for (const auto& [id, session] : sessions_) {
    const Application& other = *session.application;
    if (other.name == application.name && other.holder == application.holder) stock.busyNodes.push_back(other.node);
  }
  return stock;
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
  if (application.reservation) admission.stock = reserve(application, *application.reservation, *grant, *gpus);
  if (application.probesLink) return answerLinkProbe(*stream, admission, application.cleartext);
  if (!application.question.empty() && settings_.answer)
    return sendAnswer(*stream, admission, settings_.answer(application.name, application.question));
  if (!application.wantsSession) return sendAdmission(*stream, admission);
  return runSession(std::move(stream), application, *grant, *gpus, admission);
}

}  // namespace fargpu::listener
