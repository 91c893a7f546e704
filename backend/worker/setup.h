#pragma once

#include <array>
#include <cstdint>

#include "transport/auth/admission.h"

// What passes between the listener and a worker that it has started.
namespace fargpu::worker {

inline constexpr int kLedgerFd = 3;  // Brings the Setup; then each Charge gets a Balance.
inline constexpr int kLanesFd = 4;   // Brings connections, each with its LaneIndex. The worker ends when it closes.

// Sent in place of a lane. The worker has a moment to tell its program before it is killed.
inline constexpr auto kInviteEnded = static_cast<LaneIndex>(0xff);

inline constexpr std::size_t kMaxGpus = 64;

struct Gpu {
  std::array<char, 256> name{};
  std::array<char, 48> uuid{};  // As CUDA_VISIBLE_DEVICES spells it.
};

struct Gpus {
  std::uint32_t count = 0;
  std::array<Gpu, kMaxGpus> list{};
};

struct Setup {
  Secret sessionKey{};
  bool cleartext = false;
  bool dropPrivileges = false;
  std::uint64_t memoryLimit = 0;  // 0 is none, and then nothing is charged.
  Gpus gpus;
};

struct Charge {
  std::int64_t bytes = 0;  // Negative to give back.
};

struct Balance {
  bool granted = false;
  std::uint64_t available = 0;
};

// A probe sends this on kLedgerFd, and exits.
struct ProbeReport {
  std::array<char, 512> problem{};
  Gpus gpus;
};

// The bodies of `fargpu worker` and `fargpu probe`.
[[noreturn]] void runWorker(const std::string& driverPath);
int runProbe(const std::string& driverPath);

}  // namespace fargpu::worker
