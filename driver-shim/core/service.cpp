#include "driver-shim/core/service.h"

#include <csignal>
#include <thread>

#include "driver-shim/core/call.h"

namespace fargpu::shim {

void Helper::wake() {
  wanted.notify_one();
  if (started_) return;
  // The thread inherits our mask, and must never run one of the program's handlers.
  sigset_t all, before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = kj::defer([&] { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  std::thread([body = body_] {
    Call call({});
    try {
      body(call);
    } catch (const std::exception& problem) {
      call.session().lose(problem.what());
    }
  }).detach();
  started_ = true;
}

void runService(Call& call) {
  using namespace std::chrono_literals;
  Client& client = call.client();
  Session& session = client.session;
  Mirrors& mirrors = client.mirrors;
  while (!session.lost()) {
    const std::uint64_t sentBefore = session.nextTicket();
    call.unlocked(
        [] { std::this_thread::sleep_for(1ms); });  // Most programs wait for their work themselves, and sooner.
    session.readNotices();
    client.kept.sweep(call);
    const std::optional<Clock::duration> nextTick = mirrors.tick(call);

    const auto deadline = Clock::now() + nextTick.value_or(Endpoint::kLongestSleep);
    const auto needless = [&] { return session.hasWaiters() || session.downloads().empty() || session.holding(); };
    session.await(call.lock(), [&] { return needless() || Clock::now() > deadline; }, deadline - Clock::now());
    if (session.nextTicket() != sentBefore || !session.downloads().empty()) continue;
    if (nextTick) {
      client.service.wanted.wait_until(call.lock(), deadline);
    } else if (client.callbacks.anyStanding()) {
      client.service.wanted.wait_for(call.lock(), 20ms);
    } else if (client.kept.watched()) {
      client.service.wanted.wait_for(call.lock(), 250ms);
    } else {
      client.service.wanted.wait(call.lock());
    }
  }
}

}  // namespace fargpu::shim
