#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace fargpu::soft {

class WorkQueue;

// A point in a queue. An empty marker has always been reached.
struct Marker {
  std::shared_ptr<WorkQueue> queue;
  std::uint64_t position = 0;

  bool reached() const;
  void wait() const;
};

// Runs tasks in order. It has a thread only while it has work, so a queue costs nothing to create or to keep.
class WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  struct Task {
    std::vector<Marker> after;
    std::function<void()> run;  // Must not throw.
  };

  // Blocks while the queue is full, as a real driver's launches do.
  Marker submit(Task task);
  // Returns when the task is done. If nothing is ahead of it, it runs on the calling thread.
  void submitAndWait(Task task);
  Marker end() { return {shared_from_this(), submitted_}; }

 private:
  friend struct Marker;
  using Lock = std::unique_lock<std::mutex>;

  void serve();
  void execute(Task task, Lock& lock);
  void waitUntil(std::uint64_t position, Lock& lock);

  std::mutex mutex_;  // Guards everything below; the counters may be read without it.
  std::condition_variable taskReady_;
  std::condition_variable progressed_;
  std::deque<Task> tasks_;
  std::atomic<std::uint64_t> submitted_ = 0;
  std::atomic<std::uint64_t> completed_ = 0;
  std::uint64_t firstAwaited_ = UINT64_MAX;
  bool executing_ = false;
  bool hasThread_ = false;
};

// For changes that nothing announces. Asks at least every millisecond.
void pollUntil(const std::function<bool()>& done);

}  // namespace fargpu::soft
