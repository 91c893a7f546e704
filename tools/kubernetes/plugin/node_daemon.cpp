#include "tools/kubernetes/plugin/node_daemon.h"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tools/cli/installation.h"
#include "transport/base/spawn.h"
#include "transport/wire/door.h"
#include "vdev/node.h"
#include "vdev/relay.h"

namespace fargpu::kubernetes {
namespace {

constexpr std::chrono::seconds kStartTime{10}, kStopTime{2};
constexpr char kReady = 1;

// It comes on standard input, since arguments are public.
struct NodeOrder {
  using Text = std::array<char, 1024>;

  Text invite{}, holder{}, pod{}, gpus{};
  std::uint64_t node = 0, memory = 0;
  Transport transport = Transport::kAuto;
  bool cleartext = false;
  NodeKind kind = NodeKind::kSocket;
};

NodeOrder::Text orderText(std::string_view text) {
  NodeOrder::Text padded{};
  text.copy(padded.data(), padded.size() - 1);
  return padded;
}

Status serveFolder(const std::filesystem::path& folder, Pairing host, const std::function<void()>& ready) {
  if (::chdir(folder.c_str()) != 0) return Error::fromErrno("enter " + folder.string());
  ::unlink(wire::kSocketInFolder);
  FARGPU_LET(listening, listenLocal(wire::kSocketInFolder));
  if (::chmod(".", 0755) != 0 || ::chmod(wire::kSocketInFolder, 0666) != 0)
    return Error::fromErrno("open up " + folder.string());
  vdev::Relay relay(std::move(host), "pod's socket");
  ready();
  vdev::serveSocket(relay, listening);
}

}  // namespace

std::filesystem::path nodeIn(const std::filesystem::path& folder, NodeKind kind) {
  return kind == NodeKind::kFuse ? folder / "node" : folder;
}

Result<NodeDaemon> NodeDaemon::start(const std::filesystem::path& folder, NodeKind kind, const Pairing& host) {
  FARGPU_LET(link, localPair());
  const NodeOrder order{orderText(host.invite.text()),
                        orderText(host.holder),
                        orderText(host.pod),
                        orderText(fmt::format("{}", fmt::join(host.nodeGpus, ","))),
                        host.node,
                        host.nodeMemory,
                        host.transport,
                        host.cleartext,
                        kind};
  FARGPU_TRY(sendPacket(link[0].get(), bytesOf(order)));

  const Child child{.program = cli::kOwnProgram,
                    .words = {"fargpu-device-plugin", "node", folder},
                    .fds = {link[1].get(), Child::kInherited, Child::kInherited}};
  FARGPU_LET(pid, spawn(child, "start a node daemon"));
  link[1] = Fd();

  NodeDaemon daemon(pid, std::move(link[0]));
  char ready = 0;
  if (!receivePacket(daemon.link_.get(), mutableBytesOf(ready), kStartTime))
    return Error{"the container's node did not start; the log of fargpu's device plugin says why"};
  return daemon;
}

bool NodeDaemon::running() const { return !awaitFd(link_.get(), POLLIN, {}); }

NodeDaemon::~NodeDaemon() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGTERM);
  if (!awaitFd(link_.get(), POLLIN, kStopTime)) ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

Status runNodeDaemon(const std::filesystem::path& folder) {
  NodeOrder order;
  FARGPU_TRY(receivePacket(STDIN_FILENO, mutableBytesOf(order), kStartTime));
  FARGPU_LET(invite, Invite::parse(order.invite.data()));
  Pairing host{invite,
               order.cleartext,
               order.transport,
               order.node,
               order.memory,
               splitList(order.gpus.data()),
               order.holder.data(),
               order.pod.data()};
  const auto ready = [daemon = ::pthread_self()] {
    std::ignore = sendPacket(STDIN_FILENO, bytesOf(kReady));
    std::thread([daemon] {
      awaitFd(STDIN_FILENO, POLLIN, kForever);
      ::pthread_kill(daemon, SIGHUP);
    }).detach();
  };
  if (order.kind == NodeKind::kSocket) return serveFolder(folder, std::move(host), ready);
  return vdev::presentNode(nodeIn(folder, order.kind), 0666, std::move(host), ready);
}

}  // namespace fargpu::kubernetes
