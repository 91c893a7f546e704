#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace fargpu::worker {

// Starts every task at once, since any may block for ever. Its threads never end: io_uring cancels what a thread
// posted when that thread exits. So the pool must last as long as the process.
class ThreadPool {
 public:
  void start(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() <= idle_) {
      wanted_.notify_one();
    } else {
      std::thread([this] { serve(); }).detach();
      ++idle_;
    }
  }

 private:
  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);; ++idle_) {
      wanted_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      --idle_;
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::function<void()>> tasks_;
  std::size_t idle_ = 0;
};

}  // namespace fargpu::worker
