#include "vdev/ioctl_file.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "transport/base/local_socket.h"
#include "transport/base/log.h"

namespace fargpu::vdev {
namespace {

constexpr std::chrono::milliseconds kLookForKillEvery{20};

// The kernel turns a signal that will end the process into a SIGKILL for each of its threads.
bool beingKilled(pid_t thread) {
  constexpr std::string_view kLabel = "SigPnd:";
  std::ifstream status("/proc/" + std::to_string(thread) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(kLabel)) return (std::strtoull(&line[kLabel.size()], nullptr, 16) >> (SIGKILL - 1) & 1) != 0;
  }
  return true;
}

}  // namespace

IoctlFile::~IoctlFile() {
  if (poller_ != nullptr) ::fuse_pollhandle_destroy(poller_);
}

bool IoctlFile::start(Relay& relay, Seats::Seat seat) {
  bell_ = Fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  try {
    if (bell_)
      std::thread([self = shared_from_this(), &relay, seat = std::move(seat)] { self->serve(relay); }).detach();
  } catch (const std::system_error&) {
    bell_ = Fd();
  }
  return started();
}

void IoctlFile::ring() const {
  if (bell_) ::eventfd_write(bell_.get(), 1);
}

// The kernel releases no file that has a request, and interrupts come on the same thread as releases.
void IoctlFile::submit(const IoctlCall& call) {
  ::fuse_req_interrupt_func(
      call.request, [](fuse_req_t request, void* self) { static_cast<IoctlFile*>(self)->interrupt(request); }, this);
  const Lock lock(mutex_);
  if (ended_ || ::fuse_req_interrupted(call.request) != 0) {
    ::fuse_reply_err(call.request, ended_ ? ENODEV : EINTR);
    return;
  }
  waiting_.push_back(call);
  ring();
}

unsigned IoctlFile::poll(fuse_pollhandle* handle) {
  const Lock lock(mutex_);
  if (handle != nullptr) std::swap(handle, poller_);
  if (handle != nullptr) ::fuse_pollhandle_destroy(handle);
  if (!std::exchange(watched_, true)) {
    waiting_.emplace_back();  // agent::kWatch
    ring();
  }
  if (ended_ || progress_.failure != 0) return POLLIN | POLLRDNORM | POLLERR;
  return progress_.finished >= progress_.launched ? POLLIN | POLLRDNORM : 0;
}

void IoctlFile::close() {
  const Lock lock(mutex_);
  if (std::exchange(ended_, true)) return;
  if (agent_) agent_->kill();
  if (running_.request != nullptr) abandon(ENODEV);
  for (const IoctlCall& call : std::exchange(waiting_, {})) {
    if (call.request != nullptr) ::fuse_reply_err(call.request, ENODEV);
  }
  if (poller_ != nullptr) ::fuse_lowlevel_notify_poll(poller_);
  ring();
}

// EINTR must mean that nothing happened, so a call that has begun to have effects yields only to death. The kernel
// tells us of a request's first signal and no other, so from then on we have to look.
void IoctlFile::interrupt(fuse_req_t request) {
  const Lock lock(mutex_);
  if (std::erase_if(waiting_, [&](const IoctlCall& call) { return call.request == request; }) != 0) {
    ::fuse_reply_err(request, EINTR);
    return;
  }
  if (running_.request != request) return;
  if (running_.command == FARGPU_IOC_SYNC) return abandon(EINTR);
  try {
    std::thread(&IoctlFile::abandonIfKilled, shared_from_this(), turn_, running_.thread).detach();
  } catch (const std::exception&) {
    abandon(EINTR);
  }
}

void IoctlFile::abandonIfKilled(std::uint64_t turn, pid_t thread) {
  const auto answered = [&] { return turn_ != turn || running_.request == nullptr; };
  for (;;) {
    const bool killed = beingKilled(thread);
    Lock lock(mutex_);
    if (killed && !answered()) abandon(EINTR);
    if (answered_.wait_for(lock, kLookForKillEvery, answered)) return;
  }
}

// Once answered, the caller may exit or run a set-user-id program, while our thread is about to reach for its memory,
// or is stuck in one of its page faults. So the window shuts first. Needs the lock.
void IoctlFile::abandon(int error) {
  if (running_.flow != IoctlCall::Flow::kNone) {
    if (!agent_->shutWindow()) return;
    windowShut_ = true;
  }
  ::fuse_reply_err(std::exchange(running_.request, nullptr), error);
}

bool IoctlFile::abandoned() {
  const Lock lock(mutex_);
  return running_.request == nullptr;
}

void IoctlFile::serve(Relay& relay) {
  try {
    if (auto made = Agent::start(relay)) {
      Lock lock(mutex_);
      agent_ = std::move(*made);
      lock.unlock();
      while (serveNext()) {
      }
    } else {
      logLine(made.error().message);
    }
  } catch (...) {
    logException("could not serve an ioctl");
  }
  close();
  std::unique_ptr<Agent> reapedAfterUnlocking;
  const Lock lock(mutex_);
  reapedAfterUnlocking = std::move(agent_);
}

bool IoctlFile::serveNext() {
  Lock lock(mutex_);
  if (ended_) return false;
  if (waiting_.empty()) {
    lock.unlock();
    std::array<pollfd, 2> watched{{{bell_.get(), POLLIN}, {agent_->socket(), POLLIN}}};
    ::poll(watched.data(), watched.size(), -1);
    eventfd_t rings = 0;
    ::eventfd_read(bell_.get(), &rings);
    agent::Answer unasked;
    return watched[1].revents == 0 || receive(unasked);
  }
  if (std::exchange(windowShut_, false) && !agent_->openWindow()) return false;
  IoctlCall call = running_ = waiting_.front();
  waiting_.pop_front();
  ++turn_;
  lock.unlock();
  finish(call, perform(call));
  return true;
}

int IoctlFile::perform(IoctlCall& call) {
  return performIoctl(
      call, *agent_, [&](const agent::Order& order) { return exchange(order, call.arguments); },
      [&] { return abandoned(); });
}

int IoctlFile::exchange(const agent::Order& order, agent::Arguments& result) {
  if (!sendPacket(agent_->socket(), bytesOf(order))) return ENODEV;
  agent::Answer answer;
  do {
    if (!receive(answer)) return ENODEV;
  } while (answer.unasked != 0);
  result = answer.arguments;
  return answer.error >= 0 && answer.error <= EHWPOISON ? answer.error : EIO;  // The kernel would reject the reply.
}

bool IoctlFile::receive(agent::Answer& answer) {
  if (!receivePacket(agent_->socket(), mutableBytesOf(answer), kForever)) return false;
  const Lock lock(mutex_);
  const bool advanced = answer.progress.finished != progress_.finished || answer.progress.failure != progress_.failure;
  progress_ = answer.progress;
  if (advanced && poller_ != nullptr) ::fuse_lowlevel_notify_poll(poller_);
  return true;
}

void IoctlFile::finish(const IoctlCall& call, int error) {
  Lock lock(mutex_);
  fuse_req_t request = std::exchange(running_.request, nullptr);
  answered_.notify_all();
  lock.unlock();
  if (request == nullptr) return;
  if (error != 0) {
    ::fuse_reply_err(request, error);
  } else {
    ::fuse_reply_ioctl(request, 0, &call.arguments,
                       (_IOC_DIR(call.command) & _IOC_READ) != 0 ? _IOC_SIZE(call.command) : 0);
  }
}

}  // namespace fargpu::vdev
