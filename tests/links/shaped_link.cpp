// Two new network namespaces, joined by a link of a given rate and delay. The client is 10.0.0.1, and the
// host 10.0.0.2.
//
//   shaped_link MBIT_PER_SECOND ROUND_TRIP_MICROSECONDS
//
// Prints "namespaces CLIENT HOST", for `nsenter --net=`. Each line of input is "down", "up" or anything else, and is
// answered with "carried BYTES_UP BYTES_DOWN". Ends with its input.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <deque>
#include <iostream>
#include <vector>

#include "transport/base/bytes.h"
#include "transport/base/fd.h"

namespace fargpu {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kLongestQueue = 20ms;

void require(bool holds, const std::string& what) {
  if (!holds) throw std::system_error(errno, std::generic_category(), what);
}

struct Packet {
  Clock::time_point due;
  std::vector<std::byte> bytes;
};

// One namespace, and what is on its way from there.
struct End {
  explicit End(int number) {
    require(::unshare(CLONE_NEWNET) == 0, "make a network namespace");
    space = Fd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    tunnel = Fd(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
    ifreq request{.ifr_ifrn = {"tun0"}};
    request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
    require(::ioctl(tunnel.get(), TUNSETIFF, &request) == 0 &&
                ::ioctl(tunnel.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0,
            "make a TUN device");
    const std::string setUp =
        fmt::format("ip link set lo up && ip address add 10.0.0.{}/24 dev tun0 && ip link set tun0 up", number);
    require(std::system(setUp.c_str()) == 0, setUp);  // NOLINT(cert-env33-c)
  }

  Fd space, tunnel;
  std::deque<Packet> packets;
  Clock::time_point freeAt;
  std::uint64_t carried = 0;
};

void run(double megabits, Clock::duration roundTrip) {
  std::array<End, 2> ends = {End(1), End(2)};
  std::cout << fmt::format("namespaces /proc/{0}/fd/{1} /proc/{0}/fd/{2}\n", ::getpid(), ends[0].space.get(),
                           ends[1].space.get())
            << std::unitbuf << std::flush;
  ::prctl(PR_SET_TIMERSLACK, 1);
  std::vector<std::byte> buffer(128 * kKiB);
  for (bool up = true;;) {
    auto wake = Clock::now() + 1s;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      End& from = ends[i];
      for (ssize_t size = 0; (size = ::read(from.tunnel.get(), buffer.data(), buffer.size())) > 0;) {
        const auto now = Clock::now();
        if (!up || from.freeAt - now > kLongestQueue + roundTrip) continue;
        from.carried += size;
        from.freeAt = std::max(from.freeAt, now) +
                      std::chrono::nanoseconds(static_cast<long>(8e3 * static_cast<double>(size) / megabits));
        from.packets.push_back({from.freeAt + roundTrip / 2, {buffer.begin(), buffer.begin() + size}});
      }
      for (; !from.packets.empty() && from.packets.front().due <= Clock::now(); from.packets.pop_front()) {
        const auto& bytes = from.packets.front().bytes;
        std::ignore = ::write(ends[1 - i].tunnel.get(), bytes.data(), bytes.size());
      }
      if (!from.packets.empty()) wake = std::min(wake, from.packets.front().due);
    }

    std::array<pollfd, 3> watched{
        {{ends[0].tunnel.get(), POLLIN}, {ends[1].tunnel.get(), POLLIN}, {STDIN_FILENO, POLLIN}}};
    const timespec limit = toTimespec(wake - Clock::now());
    ::ppoll(watched.data(), watched.size(), &limit, nullptr);
    if (watched[2].revents == 0) continue;
    std::string command;
    if (!std::getline(std::cin, command)) return;
    up = command == "up" || (up && command != "down");
    std::cout << fmt::format("carried {} {}\n", ends[0].carried, ends[1].carried);
  }
}

}  // namespace
}  // namespace fargpu

int main(int count, char** words) {
  try {
    if (count != 3) throw std::invalid_argument("usage: shaped_link MBIT_PER_SECOND ROUND_TRIP_MICROSECONDS");
    fargpu::run(std::stod(words[1]), std::chrono::microseconds(std::stol(words[2])));
  } catch (const std::exception& problem) {
    std::cout << "no namespaces: " << problem.what() << '\n';
    return 1;
  }
}
