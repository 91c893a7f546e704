// The agent: the node's daemon starts one for each descriptor that uses the public ioctls, and kills it at the close.

#include <grp.h>
#include <sys/prctl.h>

#include "driver-shim/ioctl/device.h"
#include "transport/base/local_socket.h"
#include "transport/base/mapping.h"

namespace fargpu::agent {
namespace {

// Not `nobody`, since callers run as that, and could then signal others' agents. Distributions leave this id unused.
constexpr uid_t kAgentUser = 65533;

// Agents share a user, so none may read another's memory.
bool giveUpRoot() {
  return ::setgroups(0, nullptr) == 0 && ::setgid(kAgentUser) == 0 && ::setuid(kAgentUser) == 0 &&
         ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0;
}

// Ends without running destructors, since the watching thread may be at work.
[[noreturn]] void serveOrders() {
  const Result<Mapping> window = Mapping::shared(kWindowFd, kWindowBytes);
  if (!window || !giveUpRoot()) ::_exit(1);
  Device device(window->data());
  for (Order order; receivePacket(kOrdersFd, mutableBytesOf(order), kForever);) device.serve(order);
  ::_exit(0);
}

}  // namespace
}  // namespace fargpu::agent

int main() {
  try {
    fargpu::agent::serveOrders();
  } catch (...) {
    return 1;
  }
}
