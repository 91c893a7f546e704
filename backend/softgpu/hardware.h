#pragma once

#include <cstdint>

// The shape of the GPU that the software device claims to be.
namespace fargpu::soft::hardware {

inline constexpr int kMultiprocessors = 4;
inline constexpr int kClockKilohertz = 1'000'000;
inline constexpr int kThreadsPerBlock = 1024;
inline constexpr int kBlockDepth = 64;
inline constexpr int kGridWidth = 0x7FFF'FFFF;
inline constexpr int kGridHeightAndDepth = 65535;
inline constexpr int kThreadsPerMultiprocessor = 1536;
inline constexpr int kBlocksPerMultiprocessor = 24;
inline constexpr int kRegistersPerThread = 32;
inline constexpr int kSharedBytesPerBlock = 48 << 10;
inline constexpr int kReservedSharedBytes = 1 << 10;
inline constexpr int kParameterBytes = 32764;
inline constexpr int kAllocationAlignment = 512;
inline constexpr std::uint64_t kMappingGranularity = 2 << 20;
inline constexpr int kLargestPitch = 0x7FFF'FFFF;
inline constexpr int kPitchAlignment = 32;
inline constexpr int kImageExtent = 65536;
inline constexpr int kLinearTextureWidth = 1 << 28;
inline constexpr int kLinearTexturePitch = 2'097'120;
inline constexpr int kFirstCapabilityWithClusters = 90;
inline constexpr int kPortableClusterBlocks = 8;
inline constexpr int kClusterBlocks = 16;
inline constexpr int kHighestPriority = -5;

// Libraries know these from the capability, and ask for all that it has.
constexpr int sharedBytesPerMultiprocessor(int capability) {
  return (capability >= 90 && capability < 120 ? 228 : capability == 80 ? 164 : 100) << 10;
}
constexpr int sharedBytesPerBlockOptIn(int capability) {
  return sharedBytesPerMultiprocessor(capability) - kReservedSharedBytes;
}

}  // namespace fargpu::soft::hardware
