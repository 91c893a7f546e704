#pragma once

#include "tools/cli/gifts.h"
#include "tools/cli/monitoring.h"
#include "tools/kubernetes/plugin/host.h"
#include "tools/kubernetes/plugin/node_daemon.h"

namespace fargpu::kubernetes {

// The hosts that this machine draws on, and the nodes of its containers. It knows nothing of gRPC.
class Pool {
 public:
  // Their list then stays well within the 4 MiB that the kubelet reads.
  static constexpr std::size_t kMaxSpareDevices = 10000;

  struct Settings {
    std::filesystem::path invites, nodes;
    Pairing pairing;          // What all have in common.
    std::uint64_t slice = 0;  // 0 for whole GPUs.
    NodeKind kind = NodeKind::kSocket;
  };

  explicit Pool(Settings settings) : settings_(std::move(settings)) {}

  // Holds what `running` have, serves their nodes, and gives back what nobody has any more.
  void follow(const std::vector<Container>& running);

  // Call it after follow(), or hosts would hear that we hold nothing.
  void readInvites();

  std::vector<Offer> offers() const;

  // Picks `count` that one container can have together, and reserves them.
  Result<Devices> choose(const Devices& available, const Devices& required, std::size_t count);

  Status reserve(const Devices& devices);

  // The same after a restart, since the kubelet remembers it.
  cli::Gift nodeOf(const Devices& devices) const;

  // Makes a new node for a container that is about to start, and ends any other that has one of its devices.
  Status prepare(const Devices& devices, const std::vector<Container>& running);

  cli::MetricsPage metrics() const;

 private:
  struct Node {
    std::string pod, invite;
    NodeDaemon daemon;
  };

  Host& hostNamed(const std::string& name);
  std::vector<std::pair<std::string, Host*>> hosts() const;
  std::filesystem::path folderOf(const Devices& devices) const;
  std::uint64_t idOf(const Devices& devices) const;
  Status serve(const Container& container);
  void endNodesWith(const Devices& devices);

  const Settings settings_;
  mutable std::mutex hostsMutex_, nodesMutex_;
  mutable std::map<std::string, Host> hosts_;  // None is ever removed.
  std::map<Devices, Node> nodes_;
};

}  // namespace fargpu::kubernetes
