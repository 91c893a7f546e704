// A descriptor's ioctls, through the daemon's checks and an agent's handlers to the software device. An input is a
// list of calls, each a byte that picks the command and then its struct.

#include <sys/socket.h>

#include "driver-shim/ioctl/device.h"
#include "tests/fuzz/target.h"
#include "transport/base/local_socket.h"
#include "vdev/ioctl_call.h"

namespace fargpu::fuzz {
namespace {

constexpr std::string_view kKernels = R"(.version 8.0 .target sm_70 .address_size 64
.entry idle() { ret; }
.entry store(.param .u64 to, .param .u32 value) {
  .reg .b64 a; .reg .b32 v; ld.param.u64 a, [to]; ld.param.u32 v, [value]; st.global.u32 [a], v; })";

// Where things lie in the caller's memory. It is larger than the window, so that a copy may take several pieces.
constexpr std::uint64_t kImageAt = 0, kNamesAt = 1024, kInputAt = 2048, kCallerBytes = agent::kWindowBytes + 8192;

// An address with N in its top byte is an offset in the Nth block, wherever the device has put that.
constexpr std::uint64_t kFirstBlock = std::uint64_t{1} << 56;

struct CallerMemory {
  int readCaller(pid_t, std::uint64_t pointer, std::size_t size) {
    if (pointer > bytes.size() || size > bytes.size() - pointer) return EFAULT;
    std::memcpy(window.data(), bytes.data() + pointer, size);
    return 0;
  }
  int writeCaller(pid_t, std::uint64_t pointer, std::size_t size) const {
    insist(size <= window.size(), "a piece fits the window");
    return pointer > bytes.size() || size > bytes.size() - pointer ? EFAULT : 0;
  }

  std::string bytes = std::string(kCallerBytes, '\0');
  std::vector<std::byte> window = std::vector<std::byte>(agent::kWindowBytes);
};

// An agent answers on a fixed descriptor, which is taken before libFuzzer opens anything.
const int answers = []() noexcept {
  std::array<int, 2> pair{};
  ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.data());
  ::dup2(pair[0], agent::kOrdersFd);
  return pair[1];
}();

void adapt(vdev::IoctlCall& call, const std::vector<std::uint64_t>& blocks) {
  const auto place = [&](std::uint64_t& address) {
    if (address / kFirstBlock - 1 < blocks.size()) address = blocks[address / kFirstBlock - 1] + address % kFirstBlock;
  };
  if (call.command == FARGPU_IOC_FREE) place(call.arguments.free.address);
  if (call.command == FARGPU_IOC_UPLOAD || call.command == FARGPU_IOC_DOWNLOAD) place(call.arguments.copy.address);
  if (call.command != FARGPU_IOC_LAUNCH) return;
  // A large grid that is valid would run for hours.
  std::uint32_t most = INT32_MAX;
  for (std::uint32_t& blocksAlong : call.arguments.launch.grid) {
    if (blocksAlong > 2 && blocksAlong <= most) blocksAlong = 2;
    most = UINT16_MAX;
  }
}

template <typename Struct>
std::string callOf(unsigned command, Struct arguments) {
  arguments.version = FARGPU_IOCTL_VERSION;
  std::string input(
      1, static_cast<char>(std::ranges::find(vdev::kIoctls, command, &vdev::IoctlRow::command) - vdev::kIoctls));
  append(input, arguments);
  return input;
}

}  // namespace

bool feed(std::string_view input) {
  static CallerMemory caller;
  ::setenv("FARGPU_SOFT_MEMORY", "16M", 1);
  std::fill_n(caller.bytes.begin(), 64 * kKiB, '\0');
  kKernels.copy(&caller.bytes[kImageAt], kKernels.size());
  std::string_view("idlestore").copy(&caller.bytes[kNamesAt], kInputAt - kNamesAt);
  input.copy(&caller.bytes[kInputAt], 64 * kKiB - kInputAt);

  agent::Device device(caller.window.data());
  std::vector<std::uint64_t> blocks;
  bool sound = true;
  while (!input.empty()) {
    const std::size_t row = take<std::uint8_t>(input);
    vdev::IoctlCall call{.command =
                             row < std::size(vdev::kIoctls) ? vdev::kIoctls[row].command : take<unsigned>(input)};
    int error = vdev::parseIoctl(call, std::as_bytes(std::span(take(input, _IOC_SIZE(call.command)))));
    agent::Answer answer;
    const auto exchange = [&](const agent::Order& order) {
      device.serve(order);
      insist(static_cast<bool>(receivePacket(answers, mutableBytesOf(answer), {})), "each order is answered");
      return answer.error;
    };
    adapt(call, blocks);
    if (error == 0) error = vdev::performIoctl(call, caller, exchange, [] { return false; });
    if (error == 0 && call.command == FARGPU_IOC_ALLOC) blocks.push_back(answer.arguments.alloc.address);
    sound &= error == 0;
  }
  ::cuDevicePrimaryCtxRelease(0);
  return sound;
}

std::vector<std::string> seeds() {
  const std::string allocate = callOf(FARGPU_IOC_ALLOC, fargpu_alloc{.size = 4096});
  const std::string load = callOf(FARGPU_IOC_LOAD, fargpu_load{.image = kImageAt, .image_size = kKernels.size()});
  const fargpu_copy small{.host = kInputAt, .size = 64, .address = kFirstBlock + 8};
  const fargpu_copy large{.size = kCallerBytes, .address = kFirstBlock};
  const fargpu_launch launch{
      .arguments = kInputAt, .arguments_size = 12, .kernel = 2, .grid = {2, 1, 1}, .block = {33, 1, 1}};
  return {
      callOf(FARGPU_IOC_SELECT, fargpu_select{}) + callOf(FARGPU_IOC_QUERY, fargpu_query{}),
      allocate + callOf(FARGPU_IOC_UPLOAD, small) + callOf(FARGPU_IOC_DOWNLOAD, small) +
          callOf(FARGPU_IOC_FREE, fargpu_free{.address = kFirstBlock}),
      callOf(FARGPU_IOC_ALLOC, fargpu_alloc{.size = kCallerBytes}) + callOf(FARGPU_IOC_UPLOAD, large) +
          callOf(FARGPU_IOC_DOWNLOAD, large),
      load + callOf(FARGPU_IOC_KERNEL, fargpu_kernel{.name = kNamesAt, .name_size = 4, .module = 1}) +
          callOf(FARGPU_IOC_LAUNCH, launch) + callOf(FARGPU_IOC_SYNC, fargpu_sync{}) +
          callOf(FARGPU_IOC_UNLOAD, fargpu_unload{.module = 1}),
      allocate + load + callOf(FARGPU_IOC_KERNEL, fargpu_kernel{.name = kNamesAt + 4, .name_size = 5, .module = 1}) +
          callOf(FARGPU_IOC_LAUNCH, launch),
  };
}

}  // namespace fargpu::fuzz
