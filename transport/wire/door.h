#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

#include "transport/base/local_socket.h"

// How a program reaches the relay. Past either door, the node or a Unix socket, it holds a packet socket, sends a
// Knock, and gets a DoorAnswer with the rings' memory and a bell for each lane.
namespace fargpu::wire {

inline constexpr const char* kDefaultNode = "/dev/fargpu0";
inline constexpr std::string_view kInheritedDoor = "fd:";  // Then a number: a socket that is past the door already.
// A node may be a folder with this socket in it. Unlike a socket, a folder can be mounted once and served again.
inline constexpr const char* kSocketInFolder = "socket";
inline constexpr std::uint32_t kDoorVersion = 1;

// CUSE has no mmap, so the node takes one end of the program's socket pair and answers over that.
struct NodeConnect {
  std::int32_t socket = -1;
  std::uint32_t reserved = 0;
};
inline constexpr unsigned kNodeConnect = _IOW(0xfa, 0, NodeConnect);

struct Knock {
  enum class Purpose : std::uint32_t { kSession, kDescribe };
  std::uint32_t version = kDoorVersion;
  Purpose purpose = Purpose::kSession;
  std::uint64_t pid = 0, pidNamespace = 0;  // For a relay that cannot see the program.
};

struct DoorAnswer {
  std::uint32_t accepted = 0;
  std::array<char, 2044> text{};  // Why not, or the description that was asked for.
};

struct Entry {
  std::string text;
  std::vector<Fd> fds;
};

// FARGPU_NODE, or else the default.
std::string nodePath();

// The inode that names a process's pid namespace; 0 if we may not look.
std::uint64_t pidNamespaceOf(const std::string& process);

Result<Entry> knock(const std::string& path, Knock::Purpose purpose);

}  // namespace fargpu::wire
