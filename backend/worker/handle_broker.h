#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backend/worker/setup.h"
#include "transport/base/local_socket.h"

namespace fargpu::worker {

// Passes the driver's handles and file descriptors between the workers of one invite. The programs pass a token. With
// the invite's key, and only with that, it gives the exporting worker's socket and what to ask for there.
class HandleBroker {
 public:
  using Random = std::array<std::byte, 16>;
  struct Token {
    Random worker, secret;
  };
  enum class Use : std::uint64_t { kAllocation, kPool, kMemory, kPoolMemory, kEvent };
  struct Terms {
    Use use{};
    Claim claim;
    std::array<std::byte, 64> handle{};  // The driver's, if it is not a descriptor.
  };
  struct Offer {
    Token token;
    Terms terms;
    Fd descriptor;
  };

  explicit HandleBroker(const Secret& key) : key_(key) {}

  // It stands for as long as the caller keeps it.
  Result<std::shared_ptr<Offer>> offer(const Terms& terms, Fd descriptor);
  Result<Offer> fetch(const Token& token) const;

 private:
  [[noreturn]] void serve();
  std::string socketOf(const Random& worker) const;

  const Secret& key_;
  std::mutex mutex_;  // Guards the rest.
  Fd socket_;
  Random name_{};
  std::map<Digest, std::weak_ptr<Offer>> offers_;
  std::size_t pruneAt_ = 0;
};

}  // namespace fargpu::worker
