#pragma once

#include <array>
#include <cstdint>

#include "transport/base/bytes.h"

// The answer that NVIDIA's runtime expects of a driver at start-up. Its inputs and constants were published by the
// ZLUDA project (dark_api). It protects nothing of ours.
namespace fargpu::shim {

using Answer = std::array<std::uint8_t, 16>;

// RFC 1319. OpenSSL no longer ships it.
Answer md2(Bytes message);

struct Challenge {
  std::uint32_t driverVersion;
  std::uint32_t runtimeVersion;  // Plus 0, 1 or 2, for the three rounds.
  std::uint32_t process;
  std::uint32_t thread;
  const void* runtimeTable;
  const void* handshakeTable;
  const void* handshakeFunction;
  std::uint64_t unixSeconds;
};

struct DeviceIdentity {
  std::array<char, 16> uuid;
  std::int32_t pciDomain, pciBus, pciDevice;
};

Answer answerChallenge(const Challenge& challenge, std::span<const DeviceIdentity> devices);

}  // namespace fargpu::shim
