#pragma once

#include "backend/worker/backlog.h"
#include "backend/worker/session.h"
#include "backend/worker/thread_pool.h"
#include "transport/link/pump.h"

namespace fargpu::worker {

// Runs a session's requests. One thread, the leader, pumps the control lane and runs each request itself, which costs
// no hand-over. But any driver call may block: when one has, a watchdog makes another thread the leader, and the
// backlog holds whatever must not pass the stalled request.
class Scheduler {
 public:
  Scheduler(Session& session, Pump& control) : session_(session), control_(control) {}

  // The calling thread becomes the watchdog. The process exits when the session ends.
  [[noreturn]] void run();

  // From any thread: the leader tells the program why, and exits.
  void end(const std::string& reason);

 private:
  struct Leadership {
    std::vector<std::byte> frame;  // A stalled request must not pin the ring.
    Backlog::Entry* stalled = nullptr;
  };

  void lead();
  Bytes nextRequest(Leadership& leader);
  template <typename Work>
  bool runWatched(Leadership& leader, const wire::RequestHeader& request, Work&& work);
  void depose(std::uint64_t turn);
  bool hold(Bytes frame);
  void drain(Backlog::Entry* entry);
  void backlogChanged();
  void reportCongestion();
  void guarded(const std::function<void()>& work);
  bool pump();
  void rest(Clock::duration idle);
  [[noreturn]] void sayFarewell();

  Session& session_;
  Pump& control_;
  ThreadPool pool_;

  // Odd while the leader is in a request. Whoever makes it even again decides who leads.
  std::atomic<std::uint64_t> turn_ = 0;
  Leadership* leader_ = nullptr;  // These two are published by `turn_`.
  wire::RequestHeader running_;
  std::atomic<bool> watchdogAsleep_ = false;

  std::mutex mutex_;  // Guards the next two.
  Backlog backlog_;
  std::string farewell_;
  std::atomic<bool> stalls_ = false, congested_ = false, backlogFull_ = false, ending_ = false;
  std::mutex reportingCongestion_;
};

}  // namespace fargpu::worker
