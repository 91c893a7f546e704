#include "transport/ring/port.h"

#include <sys/socket.h>

#include "transport/base/local_socket.h"

namespace fargpu {

// A full socket already holds a wake-up, and a closed one is noticed by pumpHasGone().
void Port::ringBell() const { ::send(bell_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

bool Port::pumpHasGone() const { return awaitFd(bell_.get(), 0, {}); }

}  // namespace fargpu
