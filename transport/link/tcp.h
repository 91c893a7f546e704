#pragma once

#include <cstdint>
#include <string>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu {

inline constexpr std::uint16_t kDefaultPort = 7447;

// How long a silent peer keeps its session.
inline constexpr std::chrono::seconds kLease{45};

struct Address {
  std::string host;
  std::uint16_t port = kDefaultPort;

  // "gpu-box", "gpu-box:7447", "[::1]:7447", "::1".
  static Result<Address> parse(std::string_view text);
  std::string text() const;
};

Result<Fd> listenTcp(const Address& address);
Result<Fd> connectTcp(const Address& address, Clock::time_point deadline);

// Sets no-delay and the lease. connectTcp does this itself.
void tuneTcp(int socket);

Address localAddress(int socket);
Address peerAddress(int socket);

}  // namespace fargpu
