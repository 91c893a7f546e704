#pragma once

#include <filesystem>

#include "transport/auth/admission.h"

namespace fargpu::kubernetes {

// A socket in a folder needs no privilege, and can be served again after the plugin's pod is replaced. Only FUSE has
// the node's ioctls.
enum class NodeKind : std::uint8_t { kSocket, kFuse };

// What a container mounts as its node.
std::filesystem::path nodeIn(const std::filesystem::path& folder, NodeKind kind);

// The process that serves one container's node. It ends with this object, or with the plugin.
class NodeDaemon {
 public:
  // Returns when the node is ready.
  static Result<NodeDaemon> start(const std::filesystem::path& folder, NodeKind kind, const Pairing& host);

  NodeDaemon(NodeDaemon&& other) noexcept : pid_(std::exchange(other.pid_, 0)), link_(std::move(other.link_)) {}
  ~NodeDaemon();

  bool running() const;

 private:
  NodeDaemon(pid_t pid, Fd link) : pid_(pid), link_(std::move(link)) {}

  pid_t pid_;
  Fd link_;
};

// The body of `fargpu-device-plugin node FOLDER`.
Status runNodeDaemon(const std::filesystem::path& folder);

}  // namespace fargpu::kubernetes
