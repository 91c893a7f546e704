#include "tests/support/proxy.h"

#include <sys/socket.h>

#include "tests/support/expect.h"

namespace fargpu::test {

Proxy::Proxy(Address host, std::size_t holdAfter)
    : host_(std::move(host)), holdAfter_(holdAfter), server_([this](const Fd& client) {
        Result<Fd> connected = connectTcp(host_, hangDeadline());
        if (!connected) server_.stopListening();  // So that the client is refused too.
        const Fd upstream = must(std::move(connected));
        const std::jthread back([&] { forward(upstream, client); });
        forward(client, upstream);
      }) {}

void Proxy::forward(const Fd& from, const Fd& to) {
  std::unique_lock lock(mutex_);
  std::string& recording = recordings_.emplace_back();
  lock.unlock();
  std::vector<char> part(64 * kKiB);
  for (ssize_t size = 0; (size = ::recv(from.get(), part.data(), part.size(), 0)) > 0;) {
    lock.lock();
    recording.append(part.data(), size);
    passed_ += size;
    changed_.notify_all();
    changed_.wait(lock, [&] { return passed_ < holdAfter_; });
    lock.unlock();
    if (!sendAll(to, bytesAt(part.data(), size))) break;
  }
  ::shutdown(to.get(), SHUT_RDWR);
}

void Proxy::awaitHold() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, hangTime, [&] { return passed_ >= holdAfter_; })) {
    throw std::runtime_error("only " + std::to_string(passed_) + " bytes passed the proxy");
  }
}

void Proxy::release() {
  const std::lock_guard lock(mutex_);
  holdAfter_ = SIZE_MAX;
  changed_.notify_all();
}

std::size_t Proxy::timesSeen(std::string_view text) {
  const std::lock_guard lock(mutex_);
  return std::count_if(recordings_.begin(), recordings_.end(),
                       [&](const std::string& each) { return each.find(text) != std::string::npos; });
}

}  // namespace fargpu::test
