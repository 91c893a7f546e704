#pragma once

#include <sys/types.h>

#include "driver-shim/ioctl/protocol.h"
#include "transport/base/mapping.h"
#include "vdev/relay.h"

namespace fargpu::vdev {

// The unprivileged process that runs one descriptor's ioctls, as a client of the relay. Killed when this is destroyed.
class Agent {
 public:
  static Result<std::unique_ptr<Agent>> start(Relay& relay);
  Agent(const Agent&) = delete;
  ~Agent();

  int socket() const { return socket_.get(); }
  void kill() const;

  // These return an errno, or 0. They obey the caller's page protections, and may block for as long as its page faults
  // do. `thread` must be waiting for our reply, or the window shut: otherwise its id may have come to mean another.
  int readCaller(pid_t thread, std::uint64_t pointer, std::size_t size) const;
  int writeCaller(pid_t thread, std::uint64_t pointer, std::size_t size) const;

  // While the window is shut those two move no byte, even if they have already begun.
  bool shutWindow() const;
  bool openWindow() const;

 private:
  Agent(pid_t pid, Fd socket, Mapping window) : pid_(pid), socket_(std::move(socket)), window_(std::move(window)) {}

  const pid_t pid_;
  const Fd socket_;
  const Mapping window_;
};

}  // namespace fargpu::vdev
