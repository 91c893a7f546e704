#pragma once

#include "tools/cli/gifts.h"
#include "tools/kubernetes/plugin/pool.h"

namespace fargpu::kubernetes {

// All that passes between the plugin and the kubelet, whose folder is `folder`.
class Kubelet {
 public:
  Kubelet(std::filesystem::path folder, std::string resource, Pool& pool, std::vector<cli::Gift> gifts);
  Kubelet(const Kubelet&) = delete;
  ~Kubelet();

  // Those that have some of our resource.
  Result<std::vector<Container>> containers() const;

  // Whether it is watching our devices. It stops when it restarts.
  bool registered() const { return watchers_ > 0; }
  Status registerAnew();

 private:
  class Service;

  const std::filesystem::path folder_;
  const std::string resource_;
  Pool& pool_;
  const std::vector<cli::Gift> gifts_;
  std::atomic<int> watchers_ = 0;
  std::unique_ptr<Service> service_;
};

// A resource's name, as part of a file's.
std::string fileNameOf(std::string resource);

}  // namespace fargpu::kubernetes
