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

// Sent in place of a lane. The worker has a moment to give its program Usage::farewell before it is killed.
inline constexpr auto kInviteEnded = static_cast<LaneIndex>(0xff);

inline constexpr std::size_t kMaxGpus = 64;
inline constexpr std::size_t kMaxSessionsForName = 256;

struct Gpu {
  std::array<char, 256> name{};
  std::array<char, 48> uuid{};  // As CUDA_VISIBLE_DEVICES spells it.
  std::array<char, 32> busId{};
  std::uint64_t memory = 0;
  std::uint64_t residentThreads = 0;  // The driver keeps a stack for each.

  // An estimate, as no call tells it: the default stacks, as much again, and a fixed part.
  std::uint64_t contextBytes() const { return 2 * kKiB * residentThreads + 64 * kMiB; }
};

struct Gpus {
  std::uint32_t count = 0;
  std::array<Gpu, kMaxGpus> list{};
  std::uint32_t cudaVersion = 0;  // The driver's.
};

// What an invite can limit. A program is a session that has started CUDA, and so not one of NVML's.
enum Resource : std::uint8_t { kGpuMemory, kPinnedMemory, kPrograms, kResourceCount };
using Limits = std::array<std::uint64_t, kResourceCount>;  // 0 is none, and then nothing is charged.

struct Setup {
  Secret sessionKey{};
  bool cleartext = false;
  bool dropPrivileges = false;
  Limits limits{};
  Gpus gpus;
  std::chrono::seconds lease = kDefaultLease;
  bool hasDataStore = false, hasModuleStore = false;
  std::array<char, PATH_MAX> home{}, folder{}, sharedMemory{};  // For the sandbox.
  Secret sharingKey{};  // Only workers that have the same one can share memory and events.
};

// What a worker has on each granted GPU. It lies in shared memory, so that keeping it current costs no message.
struct GpuUsage {
  std::atomic<std::uint64_t> contexts, bytes;
};
struct Usage : std::array<GpuUsage, kMaxGpus> {
  std::atomic<Transport> transport;  // The bulk lane's; kAuto until that is connected.
  std::array<char, 256> farewell;
};

// GPU memory that several processes of an invite may hold. It counts once, until the last lets go.
struct Claim {
  std::uint64_t key = 0;
  std::int64_t bytes = 0;

  auto operator<=>(const Claim&) const = default;
};

struct Charge {
  enum class Kind : std::uint8_t {
    kTake,     // A negative amount gives back.
    kOwe,      // The same, for what the driver has taken already, so the limit cannot refuse it.
    kPublish,  // Turns that much of what was taken into the Claim `key`.
    kJoin,     // Holds a Claim...
    kLeave,    // ...and lets it go.
    kList,     // The answer is the ClientProcesses of the GPU whose index is `key`.
  };

  Kind kind = Kind::kTake;
  Resource resource = kGpuMemory;
  std::int64_t amount = 0;
  std::uint64_t key = 0;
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
  std::int64_t available = 0;  // Negative when more is owed than the limit allows.
};

// A probe is sent Gpus on kLedgerFd. If there are none, it answers with this, and exits.
struct ProbeReport {
  std::array<char, 512> problem{};
  Gpus gpus;
};

// Otherwise it answers with what NVML lists on them, and waits to be asked again.
struct ProcessReport {
  struct Entry {
    std::uint32_t pid = 0, gpu = 0;
    std::uint64_t bytes = 0;
  };

  std::array<char, 512> problem{};
  bool anyListed = false;  // Then the problem is with only a part.
  std::uint32_t count = 0;
  std::array<Entry, 4096> list{};
};

// The bodies of `fargpu worker` and `fargpu probe`.
[[noreturn]] void runWorker(const std::string& driverPath);
int runProbe(const std::string& driverPath);

}  // namespace fargpu::worker
