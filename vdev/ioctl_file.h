#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "vdev/ioctl_agent.h"
#include "vdev/ioctl_call.h"
#include "vdev/seats.h"

struct fuse_pollhandle;

namespace fargpu::vdev {

// One open file of the node. From its first ioctl it has an agent, and a thread that takes its calls there in order.
// The public functions are for the FUSE loop's thread, and never block.
class IoctlFile : public std::enable_shared_from_this<IoctlFile> {
 public:
  IoctlFile() = default;
  IoctlFile(const IoctlFile&) = delete;
  ~IoctlFile();

  bool started() const { return static_cast<bool>(bell_); }
  bool start(Relay& relay, Seats::Seat seat);

  // Answers the call, now or later.
  void submit(const IoctlCall& call);

  // The events that hold now. Takes `handle`, which may be null, and notifies it when they change.
  unsigned poll(fuse_pollhandle* handle);

  // Kills the agent, and fails every call, present and future.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void interrupt(fuse_req* request);
  void abandonIfKilled(std::uint64_t turn, pid_t thread);
  void abandon(int error);
  void ring() const;

  void serve(Relay& relay);
  bool serveNext();
  int perform(IoctlCall& call);
  int exchange(const agent::Order& order, agent::Arguments& result);
  bool receive(agent::Answer& answer);
  bool abandoned();
  void finish(const IoctlCall& call, int error);

  Fd bell_;  // Wakes the thread.

  std::mutex mutex_;              // Guards all that follows.
  std::unique_ptr<Agent> agent_;  // Only the thread changes it, so that reads it with no lock.
  std::deque<IoctlCall> waiting_;
  IoctlCall running_;  // Its request is null once it is answered.
  std::uint64_t turn_ = 0;
  std::condition_variable answered_;
  agent::Progress progress_;
  fuse_pollhandle* poller_ = nullptr;
  bool watched_ = false, windowShut_ = false, ended_ = false;
};

}  // namespace fargpu::vdev
