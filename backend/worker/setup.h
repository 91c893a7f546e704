#pragma once

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>

#include "transport/auth/admission.h"

// What passes between the listener and a worker that it has started.
namespace fargpu::worker {

// Brings the Setup, with the Usage and any of the invite's content stores. Then each Charge gets a Balance.
inline constexpr int kLedgerFd = 3;
inline constexpr int kLanesFd = 4;  // Brings connections, each with its LaneIndex. The worker ends when it closes.
inline constexpr int kRingsFd = 5;  // The worker's Channel, from whose positions the listener counts its traffic.

enum ExitStatus : std::uint8_t { kProgramEnded, kFailed, kClientAbsent };

// Sent in place of a lane. The worker has a moment to tell its program before it is killed.
inline constexpr auto kInviteEnded = static_cast<LaneIndex>(0xff);

inline constexpr std::size_t kMaxGpus = 64;
inline constexpr std::size_t kMaxSessionsForName = 256;

struct Gpu {
  std::array<char, 256> name{};
  std::array<char, 48> uuid{};  // As CUDA_VISIBLE_DEVICES spells it.
  std::array<char, 32> busId{};
};

struct Gpus {
  std::uint32_t count = 0;
  std::array<Gpu, kMaxGpus> list{};
  std::uint32_t cudaVersion = 0;  // The driver's.
};

struct Setup {
  Secret sessionKey{};
  bool cleartext = false;
  bool dropPrivileges = false;
  std::uint64_t memoryLimit = 0;  // 0 is none, and then nothing is charged.
  Gpus gpus;
  std::chrono::seconds lease = kDefaultLease;
  bool hasDataStore = false, hasModuleStore = false;
  std::array<char, PATH_MAX> home{}, folder{}, sharedMemory{};  // For the sandbox.
};

// What a worker has on each granted GPU. It lies in shared memory, so that keeping it current costs no message.
struct GpuUsage {
  std::atomic<std::uint64_t> contexts, bytes;
};
struct Usage : std::array<GpuUsage, kMaxGpus> {
  std::atomic<Transport> transport;  // The bulk lane's; kAuto until that is connected.
};

struct Charge {
  std::int64_t bytes = 0;     // Negative to give back.
  std::int64_t listGpu = -1;  // If it is a GPU's index, the answer is that GPU's ClientProcesses instead.
};

// Of the same invite. `pid` is 0 for one on another machine, or in another pid namespace.
struct ClientProcess {
  std::uint32_t pid = 0;
  std::uint32_t reserved = 0;
  std::uint64_t bytes = 0;
};
struct ClientProcesses {
  std::uint64_t count = 0;
  std::array<ClientProcess, kMaxSessionsForName> list{};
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
