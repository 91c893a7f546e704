#pragma once

#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <filesystem>
#include <thread>

#include "device_plugin.grpc.pb.h"
#include "pod_resources.grpc.pb.h"
#include "tests/support/rig.h"

namespace fargpu::test {

// Calls a device plugin in the order that the kubelet's device manager does.
class FakeKubelet {
 public:
  struct Container {
    Words ids;
    std::map<std::string, std::string> mounts;  // By the path inside.

    std::string node() const { return mounts.at("/dev/fargpu0"); }
  };

  explicit FakeKubelet(std::filesystem::path folder) : folder_(std::move(folder)) { restart(); }
  ~FakeKubelet() { stop(); }

  // It forgets the plugin and its devices, but no pod.
  void restart();

  // Waits until the plugin lists this many.
  void awaitDevices(std::size_t healthy, std::size_t unhealthy = 0);

  // `name` is NAMESPACE/POD, whose one container is `main`.
  Result<Container> admit(const std::string& name, int count);
  Result<Container> allocate(const std::string& name, const Words& ids);
  Status preStart(const Container& container);
  Container start(const std::string& name, int count);
  void remove(const std::string& name);

 private:
  struct Services;

  void watch(const std::string& socket);
  void stop();
  void stopWatching();
  std::shared_ptr<v1beta1::DevicePlugin::Stub> plugin();

  const std::filesystem::path folder_;
  std::shared_ptr<Services> services_;
  std::unique_ptr<grpc::ClientContext> watching_;
  std::jthread watcher_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::shared_ptr<v1beta1::DevicePlugin::Stub> plugin_;
  std::optional<std::map<std::string, Words>> devices_;  // By health.
  std::map<std::string, Words> pods_;
};

}  // namespace fargpu::test
