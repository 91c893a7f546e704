#include "backend/softgpu/exec/builtins.h"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "backend/softgpu/exec/child_launches.h"
#include "backend/softgpu/exec/printing.h"
#include "backend/softgpu/exec/thread_block.h"

namespace fargpu::soft {
namespace {

// The values of cudaError_t and of cudaStreamTailLaunch that the device runtime needs.
constexpr std::uint64_t kRuntimeSuccess = 0;
constexpr std::uint64_t kRuntimeInvalidValue = 1;
constexpr std::uint64_t kRuntimeOutOfMemory = 2;
constexpr std::uint64_t kRuntimeInvalidConfiguration = 9;
constexpr std::uint64_t kTailLaunchStream = 3;

std::uint64_t allocate(Warp& warp, unsigned /*lane*/, const Words& arguments) {
  return arguments[0] == 0 ? 0 : warp.grid().environment().heapAllocate(arguments[0]);
}

std::uint64_t release(Warp& warp, unsigned lane, const Words& arguments) {
  if (arguments[0] != 0 && !warp.grid().environment().heapFree(arguments[0])) {
    warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED, fmt::format("free({:#x}), which malloc did not give", arguments[0]));
  }
  return kRuntimeSuccess;
}

std::uint64_t setConditional(Warp& warp, unsigned lane, const Words& arguments) {
  if (!warp.grid().environment().setConditional(arguments[0], static_cast<std::uint32_t>(arguments[1]))) {
    warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED, "cudaGraphSetConditional with an unknown handle");
  }
  return 0;
}

std::uint64_t noteError(Warp& warp, unsigned lane, std::uint64_t error) {
  return warp.row(kLastErrorRow)[lane] = error;
}

std::uint64_t peekAtError(Warp& warp, unsigned lane, const Words& /*arguments*/) {
  return warp.row(kLastErrorRow)[lane];
}

std::uint64_t takeError(Warp& warp, unsigned lane, const Words& /*arguments*/) {
  return std::exchange(warp.row(kLastErrorRow)[lane], kRuntimeSuccess);
}

std::uint64_t describeError(Warp& warp, unsigned /*lane*/, const Words& arguments) {
  const auto error = static_cast<std::uint32_t>(arguments[0]);
  const std::string text = error == kRuntimeSuccess ? "no error" : fmt::format("CUDA error {}", error);
  const auto* bytes = reinterpret_cast<const std::byte*>(text.c_str());
  return warp.grid().addBuffer({bytes, bytes + text.size() + 1});
}

void storeWord(Warp& warp, unsigned lane, std::uint64_t address, std::uint64_t value) {
  Region region;
  if (std::byte* bytes = warp.locate(region, lane, address, sizeof value)) std::memcpy(bytes, &value, sizeof value);
}

std::uint64_t allocateInto(Warp& warp, unsigned lane, const Words& arguments) {
  const std::uint64_t address = allocate(warp, lane, {arguments[1]});
  storeWord(warp, lane, arguments[0], address);
  return address == 0 && arguments[1] != 0 ? noteError(warp, lane, kRuntimeOutOfMemory) : kRuntimeSuccess;
}

// Child launches run in order, so their streams and events have nothing to do.
std::uint64_t createHandle(Warp& warp, unsigned lane, const Words& arguments) {
  constexpr std::uint64_t kAnyHandle = 0x100;
  storeWord(warp, lane, arguments[0], kAnyHandle);
  return kRuntimeSuccess;
}

std::uint64_t succeed(Warp& /*warp*/, unsigned /*lane*/, const Words& /*arguments*/) { return kRuntimeSuccess; }

// The kernel, two dim3 of two words each, and the bytes of shared memory.
std::uint64_t describeLaunch(Warp& warp, unsigned lane, const Words& arguments) {
  const auto low = [&](std::size_t at) { return static_cast<std::uint32_t>(arguments[at]); };
  const auto extent = [&](std::size_t at) {
    return Extent{low(at), static_cast<std::uint32_t>(arguments[at] >> 32), low(at + 1)};
  };
  const Outcome<std::uint64_t> buffer = warp.grid().children().describe(
      warp.grid(), arguments[0], {.grid = extent(1), .block = extent(3), .dynamicSharedBytes = low(5)});
  if (!buffer) {
    warp.fault(buffer.error());
    return 0;
  }
  if (*buffer == 0) noteError(warp, lane, kRuntimeInvalidConfiguration);
  return *buffer;
}

std::uint64_t queueLaunch(Warp& warp, unsigned lane, const Words& arguments) {
  const bool queued = warp.grid().children().queueLaunch(warp.grid(), arguments[0], arguments[1] == kTailLaunchStream);
  return queued ? kRuntimeSuccess : noteError(warp, lane, kRuntimeInvalidValue);
}

std::uint64_t queueCopy(Warp& warp, unsigned /*lane*/, const Words& arguments) {
  warp.grid().children().queueCopy(arguments[0], arguments[1], arguments[2], arguments[4] == kTailLaunchStream);
  return kRuntimeSuccess;
}

template <std::uint64_t (*kBody)(Warp&, unsigned lane, const Words&)>
void callBuiltin(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr std::size_t kMostWords = 6;
  const CallSite& site = warp.code().callSites[instruction.argument];
  const Routine& caller = warp.code().routines[site.caller];
  forEachLane(lanes, [&](unsigned lane) {
    Words arguments = readSlots(warp, lane, caller, site.signature.parameters);
    arguments.resize(kMostWords);
    writeSlots(warp, lane, caller, site.signature.results, {kBody(warp, lane, arguments)});
  });
}

void callAssertFail(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  callBuiltin<printFailedAssertion>(warp, instruction, lanes);
  warp.fault({CUDA_ERROR_ASSERT});
}

constexpr std::pair<std::string_view, Handler> kBuiltins[] = {
    {"vprintf", callBuiltin<printFormatted>},
    {"__assertfail", callAssertFail},
    {"malloc", callBuiltin<allocate>},
    {"free", callBuiltin<release>},
    {"cudaGraphSetConditional", callBuiltin<setConditional>},
    {"__cudaCDP2GetParameterBufferV2", callBuiltin<describeLaunch>},
    {"__cudaCDP2LaunchDeviceV2", callBuiltin<queueLaunch>},
    {"__cudaCDP2MemcpyAsync", callBuiltin<queueCopy>},
    {"__cudaCDP2GetLastError", callBuiltin<takeError>},
    {"__cudaCDP2PeekAtLastError", callBuiltin<peekAtError>},
    {"__cudaCDP2GetErrorString", callBuiltin<describeError>},
    {"__cudaCDP2Malloc", callBuiltin<allocateInto>},
    {"__cudaCDP2Free", callBuiltin<release>},
    {"__cudaCDP2StreamCreateWithFlags", callBuiltin<createHandle>},
    {"__cudaCDP2StreamWaitEvent", callBuiltin<succeed>},
    {"__cudaCDP2StreamDestroy", callBuiltin<succeed>},
    {"__cudaCDP2EventCreateWithFlags", callBuiltin<createHandle>},
    {"__cudaCDP2EventRecord", callBuiltin<succeed>},
    {"__cudaCDP2EventDestroy", callBuiltin<succeed>},
};

}  // namespace

Handler builtinNamed(std::string_view name, bool definedByProgram) {
  // NVIDIA's device runtime is linked into programs, but works only with NVIDIA's driver.
  if (definedByProgram && !name.starts_with("__cudaCDP2")) return nullptr;
  constexpr std::string_view kPerThreadStream = "_ptsz";
  if (name.ends_with(kPerThreadStream)) name.remove_suffix(kPerThreadStream.size());
  for (const auto& [known, handler] : kBuiltins) {
    if (known == name) return handler;
  }
  return nullptr;
}

}  // namespace fargpu::soft
