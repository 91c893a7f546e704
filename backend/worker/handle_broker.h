#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "transport/base/local_socket.h"

namespace fargpu::worker {

// Passes the driver's file descriptors between workers. The programs pass a token, which names the exporting worker's
// socket and a secret that it asks for.
class HandleBroker {
 public:
  using Random = std::array<unsigned char, 16>;
  struct Token {
    Random worker, secret;
  };
  struct Offer {
    Token token;
    Fd descriptor;
  };

  // It stands for as long as the caller keeps it.
  Result<std::shared_ptr<Offer>> offer(Fd descriptor);
  static Result<Fd> fetch(const Token& token);

 private:
  [[noreturn]] void serve();

  std::mutex mutex_;
  Fd socket_;
  Random name_{};
  std::map<Random, std::weak_ptr<Offer>> offers_;
};

}  // namespace fargpu::worker
