#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "driver-shim/ioctl/protocol.h"

struct fuse_req;

// What the daemon makes of an ioctl's bytes. The functions return an errno, or 0.
namespace fargpu::vdev {

// An ioctl whose struct has passed the checks that need no state.
struct IoctlCall {
  enum class Flow : std::uint8_t { kNone, kFromCaller, kToCaller };

  fuse_req* request = nullptr;  // Null if we made the call up.
  pid_t thread = 0;
  unsigned command = agent::kWatch;
  Flow flow = Flow::kNone;
  agent::Arguments arguments{};
};

struct IoctlRow {
  unsigned command;
  IoctlCall::Flow flow = IoctlCall::Flow::kNone;
  std::uint64_t maxBytes = 0;
};

inline constexpr IoctlRow kIoctls[] = {
    {FARGPU_IOC_QUERY},
    {FARGPU_IOC_SELECT},
    {FARGPU_IOC_ALLOC},
    {FARGPU_IOC_FREE},
    {FARGPU_IOC_UPLOAD, IoctlCall::Flow::kFromCaller, UINT64_MAX},
    {FARGPU_IOC_DOWNLOAD, IoctlCall::Flow::kToCaller, UINT64_MAX},
    {FARGPU_IOC_LOAD, IoctlCall::Flow::kFromCaller, FARGPU_MAX_IMAGE_BYTES},
    {FARGPU_IOC_UNLOAD},
    {FARGPU_IOC_KERNEL, IoctlCall::Flow::kFromCaller, FARGPU_MAX_NAME_BYTES},
    {FARGPU_IOC_LAUNCH, IoctlCall::Flow::kFromCaller, FARGPU_MAX_ARGUMENT_BYTES},
    {FARGPU_IOC_SYNC},
};

// Fills in the rest of a call that has its command.
inline int parseIoctl(IoctlCall& call, Bytes input) {
  const IoctlRow* row = std::ranges::find(kIoctls, call.command, &IoctlRow::command);
  if (row == std::end(kIoctls) || input.size() != _IOC_SIZE(call.command)) return ENOTTY;
  call.flow = row->flow;
  copyBytes(&call.arguments, input);
  const agent::Prefix& prefix = call.arguments.prefix;
  if (prefix.version != FARGPU_IOCTL_VERSION) return EPROTO;
  if (prefix.flags != 0) return EINVAL;
  return call.flow != IoctlCall::Flow::kNone && prefix.size > row->maxBytes ? E2BIG : 0;
}

// Gives the agent an order for each piece that fits the window. Only the caller's own words decide which of its bytes
// are read or written: an agent's answer never does.
template <typename CallerMemory, typename Exchange, typename Abandoned>
int performIoctl(const IoctlCall& call, CallerMemory& memory, Exchange exchange, Abandoned abandoned) {
  using enum IoctlCall::Flow;
  agent::Order order{.command = call.command, .arguments = call.arguments};
  const std::uint64_t pointer = order.arguments.prefix.pointer;
  const std::uint64_t total = call.flow != kNone ? order.arguments.prefix.size : 0;
  for (;;) {
    order.size = std::min<std::uint64_t>(total - order.offset, agent::kWindowBytes);
    int error = call.flow == kFromCaller ? memory.readCaller(call.thread, pointer + order.offset, order.size) : 0;
    if (error == 0) error = exchange(std::as_const(order));
    if (error == 0 && call.flow == kToCaller)
      error = memory.writeCaller(call.thread, pointer + order.offset, order.size);
    order.offset += order.size;
    if (error != 0 || order.offset == total || abandoned()) return error;
  }
}

}  // namespace fargpu::vdev
