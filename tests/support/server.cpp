#include "tests/support/server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <iostream>

#include "tests/support/expect.h"
#include "transport/base/local_socket.h"

namespace fargpu::test {

Server::Server(std::function<void(Fd)> serve)
    : serve_(std::move(serve)), listening_(must(listenTcp({"127.0.0.1", 0}))), acceptor_([this] { acceptAll(); }) {}

void Server::stopListening() const { ::shutdown(listening_.get(), SHUT_RDWR); }

Server::~Server() {
  stopListening();
  acceptor_.join();
  for (const Fd& connection : connections_) ::shutdown(connection.get(), SHUT_RDWR);
}

void Server::acceptAll() {
  for (int socket = 0; (socket = ::accept4(listening_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    tuneTcp(socket);
    connections_.emplace_back(socket);
    threads_.emplace_back([this, socket] {
      try {
        serve_(Fd(::fcntl(socket, F_DUPFD_CLOEXEC, 0)));
      } catch (const std::exception& problem) {
        std::cerr << "a test's server stopped: " << problem.what() << '\n';
      }
      ::shutdown(socket, SHUT_RDWR);
    });
  }
}

bool sendAll(const Fd& socket, Bytes bytes) {
  return ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool awaitHangUp(const Fd& socket) {
  for (std::array<char, 4096> ignored; awaitFd(socket.get(), POLLIN, hangTime);) {
    if (::recv(socket.get(), ignored.data(), ignored.size(), 0) <= 0) return true;
  }
  return false;
}

}  // namespace fargpu::test
