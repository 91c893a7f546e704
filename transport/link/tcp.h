#pragma once

#include <cstdint>
#include <string>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu {

inline constexpr std::uint16_t kDefaultPort = 7447;

// For each step of making a connection.
inline constexpr std::chrono::seconds kSetUpTime{8};

// How long a host keeps the state of a client that it cannot hear, unless its operator says otherwise.
inline constexpr std::chrono::seconds kDefaultLease{300};

struct Address {
  std::string host;
  std::uint16_t port = kDefaultPort;

  // "gpu-box", "gpu-box:7447", "[::1]:7447", "::1".
  static Result<Address> parse(std::string_view text);
  std::string text() const;
};

Result<Fd> listenTcp(const Address& address);
Result<Fd> connectTcp(const Address& address, Clock::time_point deadline);

// Sets no-delay. connectTcp does this itself.
void tuneTcp(int socket);

// BBR spreads a burst over the rate that it has seen so far, which for a program's steps is most of a round trip; and
// its timers take processor time from a fast link. If the connection uses it, this changes to Reno, which any user may.
void stopPacing(int socket);

// Makes closing it send a reset. An orderly close would tell the peer that this process has gone.
void abortTcp(int socket);

Address localAddress(int socket);
Address peerAddress(int socket);

}  // namespace fargpu
