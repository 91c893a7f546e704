#pragma once

#include <future>

#include "transport/auth/lane.h"
#include "transport/link/pump.h"

namespace fargpu::vdev {

// How far a session's application has come. A lane's connection is made meanwhile, which saves two round trips.
struct Prospect {
  std::shared_future<std::optional<Admission>> keys, admission;  // Empty if it got no further.
  std::shared_ptr<std::atomic<bool>> toldOfTcp = std::make_shared<std::atomic<bool>>();
};

// One lane of one session. It carries on over one connection after another, until the session ends.
class Link {
 public:
  Link(const Pairing& host, const Channel& channel, LaneIndex lane) : host_(host), channel_(channel), lane_(lane) {}

  void carry(const Prospect& prospect, Fd bell) const;

 private:
  Status pump(const Prospect& prospect, Fd bell) const;
  Status resume(Pump& pump, const Prospect& prospect, const Admission& admission, const Error& cause) const;
  bool reportTcp(const Prospect& prospect, const JoinedLane& joined) const;
  void report(const std::string& news) const;

  const Pairing& host_;
  const Channel& channel_;
  const LaneIndex lane_;
};

}  // namespace fargpu::vdev
