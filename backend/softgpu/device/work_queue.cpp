#include "backend/softgpu/device/work_queue.h"

#include <pthread.h>

#include <cfenv>
#include <csignal>
#include <thread>

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kMostPending = 1024;
constexpr std::chrono::milliseconds kThreadLingers{20};

// A new thread inherits its creator's signal mask and floating-point modes, and should have neither.
void isolateThread() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::fesetenv(FE_DFL_ENV);
}

}  // namespace

bool Marker::reached() const { return queue == nullptr || queue->completed_ >= position; }

void Marker::wait() const {
  if (reached()) return;
  WorkQueue::Lock lock(queue->mutex_);
  queue->waitUntil(position, lock);
}

Marker WorkQueue::submit(Task task) {
  Lock lock(mutex_);
  while (submitted_ - completed_ >= kMostPending) waitUntil(completed_ + 1, lock);
  if (!hasThread_) {
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
    hasThread_ = true;
  }
  tasks_.push_back(std::move(task));
  const std::uint64_t position = ++submitted_;
  lock.unlock();
  taskReady_.notify_one();
  return {shared_from_this(), position};
}

void WorkQueue::submitAndWait(Task task) {
  Lock lock(mutex_);
  if (submitted_ != completed_) {
    lock.unlock();
    return submit(std::move(task)).wait();
  }
  ++submitted_;
  execute(std::move(task), lock);
  if (!tasks_.empty()) taskReady_.notify_one();
}

void WorkQueue::serve() {
  isolateThread();
  Lock lock(mutex_);
  const auto ready = [&] { return !tasks_.empty() && !executing_; };
  while (taskReady_.wait_for(lock, kThreadLingers, ready) || !tasks_.empty()) {
    taskReady_.wait(lock, ready);
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    execute(std::move(task), lock);
  }
  hasThread_ = false;
}

void WorkQueue::execute(Task task, Lock& lock) {
  executing_ = true;
  lock.unlock();
  for (const Marker& marker : task.after) marker.wait();
  task.run();
  task = {};  // Whoever sees it complete may count on its resources being gone.
  lock.lock();
  executing_ = false;
  if (++completed_ >= firstAwaited_) {
    firstAwaited_ = UINT64_MAX;
    progressed_.notify_all();
  }
}

void WorkQueue::waitUntil(std::uint64_t position, Lock& lock) {
  while (completed_ < position) {
    firstAwaited_ = std::min(firstAwaited_, position);
    progressed_.wait(lock);
  }
}

void pollUntil(const std::function<bool()>& done) {
  constexpr std::chrono::microseconds kLongestPause{1000};
  for (std::chrono::microseconds pause{1}; !done(); pause = std::min(2 * pause, kLongestPause)) {
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace fargpu::soft
