#include "tests/plugin/fake_kubelet.h"

namespace fargpu::test {
namespace {

template <typename Request, typename Reply>
Result<Reply> call(v1beta1::DevicePlugin::Stub& plugin,
                   grpc::Status (v1beta1::DevicePlugin::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                   const Request& request) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + hangTime);
  Reply reply;
  const grpc::Status status = (plugin.*method)(&context, request, &reply);
  if (!status.ok()) return Error{status.error_message()};
  return reply;
}

}  // namespace

struct FakeKubelet::Services {
  struct Registrar final : v1beta1::Registration::Service {
    grpc::Status Register(grpc::ServerContext*, const v1beta1::Introduction* plugin, v1beta1::Nothing*) override {
      onRegister(plugin->socket());
      return grpc::Status::OK;
    }
    std::function<void(const std::string&)> onRegister;
  };

  struct Lister final : v1::PodResourcesLister::Service {
    grpc::Status List(grpc::ServerContext*, const v1::Everything*, v1::Pods* listed) override {
      for (const auto& [name, ids] : pods()) {
        v1::Pods::Pod& pod = *listed->add_pods();
        pod.set_space(name.substr(0, name.find('/')));
        pod.set_name(name.substr(name.find('/') + 1));
        v1::Pods::Container& container = *pod.add_containers();
        container.set_name("main");
        for (const std::string& id : ids) {
          v1::Pods::Devices& devices = *container.add_devices();
          devices.set_resource("fargpu.dev/gpu");
          devices.add_ids(id);
        }
      }
      return grpc::Status::OK;
    }
    std::function<std::map<std::string, Words>()> pods;
  };

  Registrar registrar;
  Lister lister;
  std::unique_ptr<grpc::Server> server;
};

void FakeKubelet::stop() {
  services_.reset();
  stopWatching();
}

void FakeKubelet::stopWatching() {
  if (watching_) watching_->TryCancel();
  watcher_ = {};
}

void FakeKubelet::restart() {
  stop();
  services_ = std::make_shared<Services>();
  services_->registrar.onRegister = [this](const std::string& socket) { watch(socket); };
  services_->lister.pods = [this] {
    const std::lock_guard lock(mutex_);
    return pods_;
  };
  grpc::ServerBuilder builder;
  for (const char* part : {"device-plugins", "pod-resources"}) {
    std::filesystem::remove_all(folder_ / part);
    std::filesystem::create_directories(folder_ / part);
    builder.AddListeningPort("unix:" + (folder_ / part / "kubelet.sock").string(), grpc::InsecureServerCredentials());
  }
  services_->server =
      builder.RegisterService(&services_->registrar).RegisterService(&services_->lister).BuildAndStart();
}

void FakeKubelet::watch(const std::string& socket) {
  stopWatching();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const std::lock_guard lock(mutex_);
  plugin_ = v1beta1::DevicePlugin::NewStub(grpc::CreateCustomChannel(
      "unix:" + (folder_ / "device-plugins" / socket).string(), grpc::InsecureChannelCredentials(), arguments));
  watching_ = std::make_unique<grpc::ClientContext>();
  watcher_ = std::jthread([this, plugin = plugin_] {
    const auto reader = plugin->ListAndWatch(watching_.get(), {});
    for (v1beta1::Offers offers; reader->Read(&offers); changed_.notify_all()) {
      const std::lock_guard lock(mutex_);
      devices_.emplace();
      for (const auto& each : offers.devices()) (*devices_)[each.health()].push_back(each.id());
    }
    const std::lock_guard lock(mutex_);
    devices_.reset();
  });
}

std::shared_ptr<v1beta1::DevicePlugin::Stub> FakeKubelet::plugin() {
  const std::lock_guard lock(mutex_);
  return plugin_;
}

void FakeKubelet::awaitDevices(std::size_t healthy, std::size_t unhealthy) {
  std::unique_lock lock(mutex_);
  const auto asExpected = [&] {
    return devices_ && (*devices_)["Healthy"].size() == healthy && (*devices_)["Unhealthy"].size() == unhealthy;
  };
  if (!changed_.wait_for(lock, hangTime, asExpected))
    throw std::runtime_error("the plugin never listed " + std::to_string(healthy) + " healthy devices and " +
                             std::to_string(unhealthy) + " others");
}

Result<FakeKubelet::Container> FakeKubelet::admit(const std::string& name, int count) {
  v1beta1::Choices choices;
  v1beta1::Choices::Choice& choice = *choices.add_containers();
  choice.set_count(count);
  std::unique_lock lock(mutex_);
  std::map<std::string, Words> devices = devices_.value_or(decltype(devices)());
  for (const std::string& id : devices["Healthy"]) {
    if (std::ranges::none_of(pods_, [&](const auto& pod) { return std::ranges::count(pod.second, id) != 0; }))
      choice.add_available(id);
  }
  lock.unlock();
  FARGPU_LET(chosen, call(*plugin(), &v1beta1::DevicePlugin::Stub::GetPreferredAllocation, choices));
  return allocate(name, Words(chosen.containers(0).ids().begin(), chosen.containers(0).ids().end()));
}

Result<FakeKubelet::Container> FakeKubelet::allocate(const std::string& name, const Words& ids) {
  v1beta1::Allocations allocations;
  allocations.add_containers()->mutable_ids()->Assign(ids.begin(), ids.end());
  FARGPU_LET(edits, call(*plugin(), &v1beta1::DevicePlugin::Stub::Allocate, allocations));
  Container container{ids};
  for (const auto& mount : edits.containers(0).mounts()) container.mounts[mount.inside()] = mount.outside();
  const std::lock_guard lock(mutex_);
  pods_[name] = ids;
  return container;
}

Status FakeKubelet::preStart(const Container& container) {
  v1beta1::DeviceIds ids;
  ids.mutable_ids()->Assign(container.ids.begin(), container.ids.end());
  FARGPU_TRY(call(*plugin(), &v1beta1::DevicePlugin::Stub::PreStartContainer, ids));
  return Ok{};
}

FakeKubelet::Container FakeKubelet::start(const std::string& name, int count) {
  Container container = must(admit(name, count));
  must(preStart(container));
  return container;
}

void FakeKubelet::remove(const std::string& name) {
  const std::lock_guard lock(mutex_);
  pods_.erase(name);
}

}  // namespace fargpu::test
