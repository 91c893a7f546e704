#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "transport/link/tcp.h"

namespace fargpu::test {

// Serves each connection to a loopback port on its own thread. Its end cuts them all, and waits for the threads.
class Server {
 public:
  // The connection closes when `serve` returns or throws.
  explicit Server(std::function<void(Fd)> serve);
  Server(const Server&) = delete;
  ~Server();

  Address address() const { return address_; }
  void stopListening() const;

 private:
  void acceptAll();

  std::function<void(Fd)> serve_;
  Fd listening_;
  Address address_ = localAddress(listening_.get());
  std::vector<Fd> connections_;
  std::vector<std::jthread> threads_;
  std::thread acceptor_;
};

// False if the peer has gone.
bool sendAll(const Fd& socket, Bytes bytes);

// Discards what arrives until the peer hangs up. False if it never does.
bool awaitHangUp(const Fd& socket);

}  // namespace fargpu::test
