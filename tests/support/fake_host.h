#pragma once

#include <future>

#include "tests/support/raw_lane.h"
#include "tests/support/server.h"
#include "transport/auth/invite.h"

namespace fargpu::test {

// A notice as it crosses the lane. Its length is filled in if there is a body.
std::string notice(wire::NoticeHeader header, std::string body = {});

// A host that admits anyone and answers plausibly, until the first request for `turnsAt`. That one goes to
// `misbehave`, and the host then stays connected and silent, so that only the client's own checks can end a wait.
class FakeHost {
 public:
  using Misbehave = std::function<void(RawLane& control, std::uint32_t ticket)>;

  FakeHost(wire::Message turnsAt, Misbehave misbehave);

  Invite invite() const { return {"alice", server_.address(), key_.fingerprint()}; }

 private:
  void serve(Fd socket);
  void answer(RawLane& control) const;

  const wire::Message turnsAt_;
  const Misbehave misbehave_;
  const HostKey key_ = must(HostKey::generate());
  std::promise<Secret> sessionKey_;
  const std::shared_future<Secret> sharedKey_ = sessionKey_.get_future();
  Server server_;
};

}  // namespace fargpu::test
