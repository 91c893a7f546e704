#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>

#include "tests/support/server.h"

namespace fargpu::test {

// Stands between a client and its host, sees every byte, and can stop a transfer part of the way through.
class Proxy {
 public:
  // Once `holdAfter` bytes have passed, in all, no more do until release().
  explicit Proxy(Address host, std::size_t holdAfter = SIZE_MAX);
  ~Proxy() { release(); }

  Address address() const { return server_.address(); }
  void awaitHold();
  void release();

  // How many directions of its connections have carried `text`.
  std::size_t timesSeen(std::string_view text);

 private:
  void forward(const Fd& from, const Fd& to);

  const Address host_;
  std::mutex mutex_;  // Guards the next four.
  std::condition_variable changed_;
  std::size_t holdAfter_, passed_ = 0;
  std::list<std::string> recordings_;
  Server server_;
};

}  // namespace fargpu::test
