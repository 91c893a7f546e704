#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>

#include "transport/rdma/rdma.h"
#include "transport/rdma/verbs.h"

namespace fargpu::rdma {
namespace {

// What the two lanes of one encrypted session register, and their queues.
constexpr rlim_t kLeastMemlock = 3 * kMiB;

rlim_t memlockLimit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

bool mayExceedMemlock() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

// Appends "mlx5_0 port 1 (RoCE)" for each active port. iWARP has no writes with immediate data.
void listActivePorts(ibv_context* device, std::string& list) {
  ibv_device_attr attributes{};
  if (device->device->transport_type != IBV_TRANSPORT_IB || verbs().ibv_query_device(device, &attributes) != 0) return;
  for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    // The brackets keep out a macro of that name.
    if ((verbs().ibv_query_port)(device, number, reinterpret_cast<_compat_ibv_port_attr*>(&port)) != 0 ||
        port.state != IBV_PORT_ACTIVE) {
      continue;
    }
    list += fmt::format("{}{} port {} ({})", list.empty() ? "" : ", ", device->device->name, number,
                        port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand");
  }
}

}  // namespace

std::string memlockRemedy() {
  const rlim_t limit = memlockLimit();
  if (limit == RLIM_INFINITY) return "there is no memlock limit, so the machine or its device is short of memory";
  return fmt::format("the memlock limit is {} KiB; raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity",
                     limit / kKiB);
}

bool hasDevice() {
  std::error_code missing;
  return !std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing;
}

Result<std::string> describe() {
  if (!hasDevice()) return Error{"there is no RDMA device"};
  if (memlockLimit() < kLeastMemlock && !mayExceedMemlock()) return Error{memlockRemedy()};
  if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) {
    return Error{Error::fromErrno("use /dev/infiniband/rdma_cm").message +
                 "; run `modprobe rdma_ucm`, and give a container /dev/infiniband"};
  }
  FARGPU_TRY(loadVerbs());

  int count = 0;
  const Owned<ibv_context*> devices(verbs().rdma_get_devices(&count));
  if (!devices || count == 0) {
    return Error{"no RDMA device can be opened; install ibverbs-providers, and check /dev/infiniband/uverbs*"};
  }
  std::string list;
  for (ibv_context* device : std::span(devices.get(), count)) listActivePorts(device, list);
  if (list.empty()) return Error{"no InfiniBand or RoCE port is active; see `rdma link`"};
  return list;
}

}  // namespace fargpu::rdma
