#pragma once

#include <sys/un.h>

#include <array>
#include <string>
#include <vector>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"
#include "transport/base/result.h"

// Unix packet sockets between fargpu's own processes.
namespace fargpu {

Result<std::array<Fd, 2>> localPair();
Result<Fd> listenLocal(const std::string& path);
Result<Fd> connectLocal(const std::string& path);

// Never blocks: a peer that does not read is an error.
Status sendPacket(int socket, Bytes packet, std::span<const int> fds = {});

// Waits for a packet of exactly `packet`'s size, for ever if `timeout` is negative. Returns its descriptors.
Result<std::vector<Fd>> receivePacket(int socket, MutableBytes packet, std::chrono::milliseconds timeout);
inline constexpr std::chrono::milliseconds kForever{-1};

// Whether `events` or a hang-up came before the time-out. Signals do not end the wait.
bool awaitFd(int fd, short events, std::chrono::milliseconds timeout);

}  // namespace fargpu
