#include "backend/listener/listener.h"

#include <fcntl.h>
#include <kj/common.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "backend/worker/visible_gpus.h"
#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxStrangers = 256;
constexpr std::ptrdiff_t kMaxSessionsForName = worker::kMaxSessionsForName;

// Reads no further, as what follows may be a worker's.
Result<Preamble> readPreamble(int socket) {
  Preamble preamble;
  const auto deadline = Clock::now() + kSetUpTime;
  for (MutableBytes left = mutableBytesOf(preamble); !left.empty();) {
    const auto wait = std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), 0ms);
    const ssize_t size = awaitFd(socket, POLLIN, wait) ? ::recv(socket, left.data(), left.size(), MSG_DONTWAIT) : 0;
    if (size <= 0) return Error{"it sent no greeting"};
    if (preamble.magic != Preamble::kMagic) return Error{"it does not speak fargpu's protocol"};
    left = left.subspan(size);
  }
  return preamble;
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

void Listener::run() {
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
      log("refused {}: {}", peer, admitted.error().message);
    }
  } catch (const std::exception& problem) {
    log("could not serve {}: {}", peer, problem.what());
  }
}

void Listener::passLane(const Preamble& preamble, int socket) {
  const std::lock_guard lock(mutex_);
  const auto session = sessions_.find(preamble.session);
  // Otherwise the connection just closes, which tells a stranger nothing.
  if (session != sessions_.end()) std::ignore = sendPacket(session->second.lanes, bytesOf(preamble.lane), {&socket, 1});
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

Result<worker::Gpus> Listener::grantedGpus(const Grant& grant) const {
  if (grant.gpus.empty()) return settings_.gpus;
  worker::Gpus granted;
  std::vector<const worker::Gpu*> seen;
  for (const std::string& entry : grant.gpus) {
    const worker::Gpu* gpu = worker::findGpu(settings_.gpus, entry);
    if (gpu == nullptr) return Error{"the invite grants GPU " + entry + ", which the host does not have; make it anew"};
    if (std::find(seen.begin(), seen.end(), gpu) != seen.end()) continue;
    seen.push_back(gpu);
    granted.list[granted.count++] = *gpu;
  }
  return granted;
}

Status Listener::admit(Fd socket, Stranger& stranger) {
  tuneTcp(socket.get());
  FARGPU_LET(preamble, readPreamble(socket.get()));
  if (preamble.purpose == Preamble::Purpose::kLane) {
    passLane(preamble, socket.get());
    return Ok{};
  }

  auto stream = std::make_unique<Stream>(std::move(socket));
  FARGPU_LET(application, receiveApplication(*stream, key_, Clock::now() + kSetUpTime));
  if (preamble.version != kProtocolVersion) {
    return refuse(
        *stream,
        {fmt::format("the client speaks version {} of the protocol, and the host version {}; upgrade the older",
                     preamble.version, kProtocolVersion)});
  }
  const Result<Grant> grant = authenticate(application);
  const Result<worker::Gpus> gpus = grant ? grantedGpus(*grant) : grant.error();
  if (!gpus) return refuse(*stream, gpus.error());
  stranger.leave();

  Admission admission{.carrier = describeCarrier(), .memory = grant->memory};
  for (unsigned i = 0; i < gpus->count; ++i) admission.gpus.emplace_back(gpus->list[i].name.data());
  if (!application.wantsSession) return sendAdmission(*stream, admission);
  return runSession(std::move(stream), application, *grant, *gpus, std::move(admission));
}

Status Listener::runSession(std::unique_ptr<Stream> stream, const Application& application, const Grant& grant,
                            const worker::Gpus& gpus, Admission admission) {
  fillRandom(admission.session);
  fillRandom(admission.sessionKey);
  Accounts::Share share(accounts_, application, grant.memory);
  FARGPU_LET(usageMemory, sealedMemory("fargpu-usage", sizeof(worker::Usage)));
  FARGPU_LET(usage, Mapping::shared(usageMemory.get(), sizeof(worker::Usage)));

  std::unique_lock lock(mutex_);
  const auto same = [&](const auto& each) { return each.second.name == application.name; };
  const bool tooMany = std::count_if(sessions_.begin(), sessions_.end(), same) >= kMaxSessionsForName;
  Result<WorkerProcess> process =
      tooMany ? Error{fmt::format("this invite already has {} sessions; end some programs", kMaxSessionsForName)}
              : WorkerProcess::start(settings_.program, "worker", settings_.driver);
  if (process)
    sessions_[admission.session] = {application.name, process->lanes(), application.caller,
                                    reinterpret_cast<worker::Usage*>(usage.data())};
  lock.unlock();
  if (!process) return refuse(*stream, process.error());
  const auto unlist = kj::defer([&] {
    lock.lock();
    sessions_.erase(admission.session);
    lock.unlock();
  });

  const worker::Setup setup{admission.sessionKey, application.cleartext, settings_.dropPrivileges, share.limit(), gpus};
  FARGPU_TRY(sendPacket(process->ledger(), bytesOf(setup), std::array{usageMemory.get()}));
  FARGPU_TRY(sendAdmission(*stream, admission));
  stream.reset();

  const pid_t pid = process->pid();
  log("{} started a session, in process {}", application.name, pid);
  const std::string ending = supervise(*process, share, application);
  process->stop();
  share.charge(INT64_MIN);
  for (worker::GpuUsage& each : *reinterpret_cast<worker::Usage*>(usage.data())) each.contexts = 0;
  log("{}'s session in process {} {}", application.name, pid, ending);
  return Ok{};
}

worker::ClientProcesses Listener::listProcesses(const Application& asker, std::size_t gpu) {
  worker::ClientProcesses found;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, session] : sessions_) {
    if (gpu >= worker::kMaxGpus || session.name != asker.name || (*session.usage)[gpu].contexts == 0) continue;
    const bool visible = session.caller.pidNamespace == asker.caller.pidNamespace;
    found.list.at(found.count++) = {.pid = visible ? session.caller.pid : 0, .bytes = (*session.usage)[gpu].bytes};
  }
  return found;
}

// Keeps the worker's accounts until it ends, or its invite does. Returns which, in words.
std::string Listener::supervise(WorkerProcess& process, Accounts::Share& share, const Application& application) {
  for (auto nextCheck = Clock::now() + 1s;;) {
    if (Clock::now() >= nextCheck) {
      nextCheck = Clock::now() + 1s;
      // A record that cannot be read just now is no reason to end running work.
      if (settings_.findGrant(application.name) && !authenticate(application)) {
        if (sendPacket(process.lanes(), bytesOf(worker::kInviteEnded))) awaitFd(process.ledger(), 0, 1s);
        return "was ended with its invite";
      }
    }
    if (!awaitFd(process.ledger(), POLLIN, 1s)) continue;
    worker::Charge charge;
    if (!receivePacket(process.ledger(), mutableBytesOf(charge), 0ms)) break;
    const Status answered = charge.listGpu < 0
                                ? sendPacket(process.ledger(), bytesOf(share.charge(charge.bytes)))
                                : sendPacket(process.ledger(), bytesOf(listProcesses(application, charge.listGpu)));
    if (!answered) break;
  }
  const int status = process.stop();
  return WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status)) : "ended";
}

}  // namespace fargpu::listener
