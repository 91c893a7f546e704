#pragma once

#include <atomic>
#include <functional>

#include "transport/auth/admission.h"

namespace fargpu::vdev {

// Joins programs on this machine to one GPU host. Each program gets its own rings, connections and threads, so none
// can stall or see another. The relay's threads use it until the process ends.
class Relay {
 public:
  // `door` says, for `fargpu status`, what kind of door programs come by.
  Relay(Pairing host, std::string door) : host_(std::move(host)), door_(std::move(door)) {}

  // On a new thread, serves the program at the other end of the socket that `open` returns, if it returns one.
  // False, with `open` not called, if there are too many already.
  bool admit(std::function<Fd()> open);

  bool idle() const { return programs_ == 0; }

 private:
  Status serve(const Fd& door) const;
  Status carry(const Fd& door, Caller caller) const;

  const Pairing host_;
  const std::string door_;
  std::atomic<int> programs_ = 0;
};

// Admits each connection to the Unix socket `listening`.
[[noreturn]] void serveSocket(Relay& relay, const Fd& listening);

}  // namespace fargpu::vdev
