#pragma once

// A kernel in the form that the interpreter runs. The kernel and all that it calls share one array of instructions
// and one register file. Constants are registers too, so an instruction has only one kind of operand.

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

class Warp;
struct Instruction;

inline constexpr unsigned kLanes = 32;
using LaneMask = std::uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

// The index of a register: 64 bits for each lane. A narrower value leaves the bits above it unspecified.
using Row = std::uint32_t;
inline constexpr Row kZeroRow = 0;
inline constexpr Row kDiscardRow = 1;
inline constexpr Row kCarryRow = 2;
inline constexpr Row kGlobalsRow = 3;        // The address of the module's variables.
inline constexpr Row kDynamicSharedRow = 4;  // Where dynamic shared memory starts.
inline constexpr Row kManagedRow = 5;        // The address of the managed variables.
inline constexpr Row kLastErrorRow = 6;      // Of the device runtime.
inline constexpr Row kThreadIndexRows = 7;   // Three of them.
inline constexpr Row kFirstFreeRow = 10;

// Where each state space appears among generic addresses: above anything that a process can map.
inline constexpr std::uint64_t kWindowBytes = std::uint64_t{1} << 32;
inline constexpr std::uint64_t kSharedWindow = std::uint64_t{1} << 60;
inline constexpr std::uint64_t kLocalWindow = kSharedWindow + 2 * kWindowBytes;
inline constexpr std::uint64_t kParamWindow = kLocalWindow + 2 * kWindowBytes;
inline constexpr std::uint64_t kDriverWindow = kParamWindow + 2 * kWindowBytes;  // And on up, one for each buffer.

// The shared window starts with the block's own memory. That of each block in the cluster follows, this far apart.
inline constexpr std::uint64_t kSharedSpacing = 1 << 24;
constexpr std::uint64_t sharedAddressIn(std::uint64_t rank, std::uint64_t address) {
  return address / kWindowBytes * kWindowBytes + (rank + 1) * kSharedSpacing % kWindowBytes + address % kSharedSpacing;
}

using Handler = void (*)(Warp& warp, const Instruction& instruction, LaneMask lanes);
// A step that needs to know more than an Instruction can hold.
using Closure = std::function<void(Warp& warp, LaneMask lanes)>;

struct Instruction {
  Handler run = nullptr;
  Handler inner = nullptr;  // What `run` wraps or completes with, if anything.
  Row guard = kZeroRow;     // The instruction runs where this predicate differs from `skipIf`.
  bool skipIf = true;
  std::uint8_t count = 1;      // The length of a vector access.
  std::uint8_t mode = 0;       // The handler's own.
  std::array<Row, 9> rows{};   // Results first, except that a memory access starts with its address.
  std::uint64_t argument = 0;  // An address offset, a branch target, or an index into one of Code's tables.
  std::uint64_t window = 0;    // The window of an address's state space; zero for generic and global addresses.
};

// Where an argument or a result lies: in consecutive registers, or in the function's frame in local memory.
struct Slot {
  bool inFrame = false;
  std::uint32_t place = 0;
  std::uint32_t bytes = 0;
  std::uint32_t bytesPerRow = 8;
};

struct Signature {
  std::vector<Slot> results;
  std::vector<Slot> parameters;
};

struct Routine {
  std::uint32_t entry = 0;
  Row frameRow = 0;  // Holds the frame's address, and is the first of the routine's registers.
  Row endRow = 0;
  std::uint64_t frameBytes = 0;
  std::uint64_t frameAlignment = 16;
  Signature signature;
  std::optional<Failure> refusal;  // Why a routine that only a pointer can reach could not be decoded.

  Row growthRow() const { return frameRow + 1; }  // Holds the bytes that alloca has added to the frame.
};

struct CallSite {
  std::size_t caller = 0;
  Signature signature;
};

struct Code {
  std::string name;
  std::vector<Instruction> instructions;
  std::vector<Routine> routines;  // The kernel comes first.
  std::unordered_map<std::uint64_t, std::size_t> routineAtAddress;
  std::vector<CallSite> callSites;
  std::vector<Closure> closures;
  std::vector<std::pair<Row, std::uint64_t>> constants;
  Row rowCount = kFirstFreeRow;
  std::uint64_t staticSharedBytes = 0;
  std::uint64_t dynamicSharedStart = 0;
  std::uint64_t parameterBytes = 0;
  bool growsStack = false;
  std::function<Outcome<Code>(std::uint64_t address)> compileKernelAt;  // For the launches that this kernel makes.
};

template <typename Visit>
void forEachLane(LaneMask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<unsigned>(__builtin_ctz(lanes)));
}

constexpr LaneMask laneBit(unsigned lane) { return LaneMask{1} << lane % kLanes; }
inline unsigned firstLane(LaneMask lanes) { return __builtin_ctz(lanes); }

// As lanesWhere for all lanes, in a loop that can use vector instructions.
template <typename Predicate>
LaneMask allLanesWhere(Predicate holds) {
  LaneMask chosen = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) chosen |= static_cast<LaneMask>(holds(lane)) << lane;
  return chosen;
}

// output[lane] = compute(lane), which must not read another lane's output.
template <typename Array, typename Compute>
[[gnu::always_inline]] inline void setLanes(Array& output, LaneMask lanes, Compute compute) {
  if (lanes != kAllLanes) return forEachLane(lanes, [&](unsigned lane) { output[lane] = compute(lane); });
#pragma omp simd
  for (unsigned lane = 0; lane < kLanes; ++lane) output[lane] = compute(lane);
}

template <typename Predicate>
LaneMask lanesWhere(LaneMask lanes, Predicate holds) {
  LaneMask chosen = 0;
  forEachLane(lanes, [&](unsigned lane) { chosen |= holds(lane) ? laneBit(lane) : 0; });
  return chosen;
}

}  // namespace fargpu::soft
