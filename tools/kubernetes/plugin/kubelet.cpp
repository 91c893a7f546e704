#include "tools/kubernetes/plugin/kubelet.h"

#include <grpcpp/grpcpp.h>

#include "device_plugin.grpc.pb.h"
#include "pod_resources.grpc.pb.h"
#include "transport/base/log.h"

namespace fargpu::kubernetes {
namespace {

namespace api = v1beta1;
using Ids = google::protobuf::RepeatedPtrField<std::string>;

constexpr std::chrono::seconds kCallTime{10};
constexpr std::chrono::milliseconds kWatchPeriod{500};

Result<Devices> devicesOf(const Ids& ids) {
  Devices devices;
  for (const std::string& id : ids) {
    FARGPU_LET(device, Device::parse(id));
    devices.insert(device);
  }
  return devices;
}

// The kubelet puts the message in the pod's status or events.
grpc::Status answer(const std::function<Status()>& body) {
  std::string problem;
  try {
    const Status done = body();
    if (done) return grpc::Status::OK;
    problem = done.error().message;
  } catch (const std::exception& thrown) {
    problem = thrown.what();
  }
  logLine(problem);
  return {grpc::StatusCode::FAILED_PRECONDITION, "fargpu: " + problem};
}

// On a connection of its own, as a kept one would back off for minutes while the kubelet is away.
template <typename Api, typename Request, typename Reply>
Status call(const std::filesystem::path& socket,
            grpc::Status (Api::Stub::*method)(grpc::ClientContext*, const Request&, Reply*), const Request& request,
            Reply& reply) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  typename Api::Stub stub(
      grpc::CreateCustomChannel("unix:" + socket.string(), grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kCallTime);
  const grpc::Status status = (stub.*method)(&context, request, &reply);
  if (status.ok()) return Ok{};
  return Error{fmt::format("cannot use the kubelet at {}: {}", socket.string(), status.error_message())};
}

api::Options ourOptions() {
  api::Options options;
  options.set_wants_pre_start(true);
  options.set_has_preferences(true);
  return options;
}

}  // namespace

class Kubelet::Service final : public api::DevicePlugin::Service {
 public:
  Service(Kubelet& kubelet, const std::filesystem::path& socket)
      : kubelet_(kubelet),
        pool_(kubelet.pool_),
        server_(grpc::ServerBuilder()
                    .AddListeningPort("unix:" + socket.string(), grpc::InsecureServerCredentials())
                    .RegisterService(this)
                    .BuildAndStart()) {}
  Service(const Service&) = delete;
  ~Service() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  bool listening() const { return server_ != nullptr; }

  grpc::Status GetDevicePluginOptions(grpc::ServerContext*, const api::Nothing*, api::Options* options) override {
    *options = ourOptions();
    return grpc::Status::OK;
  }

  grpc::Status ListAndWatch(grpc::ServerContext* context, const api::Nothing*,
                            grpc::ServerWriter<api::Offers>* writer) override {
    ++kubelet_.watchers_;
    for (std::optional<std::vector<Offer>> sent; !context->IsCancelled(); std::this_thread::sleep_for(kWatchPeriod)) {
      std::vector<Offer> offers = pool_.offers();
      if (offers == sent) continue;
      api::Offers message;
      for (const Offer& each : offers) {
        api::Offers::Offer& offer = *message.add_devices();
        offer.set_id(each.device.id());
        offer.set_health(each.healthy ? "Healthy" : "Unhealthy");
      }
      if (!writer->Write(message)) break;
      sent = std::move(offers);
    }
    --kubelet_.watchers_;
    return grpc::Status::OK;
  }

  // This reserves already: by Allocate it is too late to turn to another GPU.
  grpc::Status GetPreferredAllocation(grpc::ServerContext*, const api::Choices* choices,
                                      api::Allocations* allocations) override {
    return answer([&]() -> Status {
      for (const api::Choices::Choice& choice : choices->containers()) {
        FARGPU_LET(available, devicesOf(choice.available()));
        FARGPU_LET(required, devicesOf(choice.required()));
        FARGPU_LET(chosen, pool_.choose(available, required, choice.count()));
        api::DeviceIds& ids = *allocations->add_containers();
        for (const Device& device : chosen) ids.add_ids(device.id());
      }
      return Ok{};
    });
  }

  grpc::Status Allocate(grpc::ServerContext*, const api::Allocations* allocations, api::Edits* edits) override {
    return answer([&]() -> Status {
      for (const api::DeviceIds& ids : allocations->containers()) {
        FARGPU_LET(devices, devicesOf(ids.ids()));
        FARGPU_TRY(pool_.reserve(devices));
        std::vector<cli::Gift> gifts = kubelet_.gifts_;
        gifts.push_back(pool_.nodeOf(devices));
        api::Edits::Edit& edit = *edits->add_containers();
        for (const cli::Gift& gift : gifts) {
          api::Edits::Mount& mount = *edit.add_mounts();
          mount.set_inside(gift.inside.string());
          mount.set_outside(gift.outside.string());
          mount.set_read_only(gift.kind == cli::Gift::Kind::kReadOnly);
        }
      }
      return Ok{};
    });
  }

  grpc::Status PreStartContainer(grpc::ServerContext*, const api::DeviceIds* ids, api::Nothing*) override {
    return answer([&]() -> Status {
      FARGPU_LET(devices, devicesOf(ids->ids()));
      FARGPU_LET(running, kubelet_.containers());
      return pool_.prepare(devices, running);
    });
  }

 private:
  Kubelet& kubelet_;
  Pool& pool_;
  const std::unique_ptr<grpc::Server> server_;
};

std::string fileNameOf(std::string resource) {
  std::ranges::replace(resource, '/', '_');
  return resource;
}

Kubelet::Kubelet(std::filesystem::path folder, std::string resource, Pool& pool, std::vector<cli::Gift> gifts)
    : folder_(std::move(folder)), resource_(std::move(resource)), pool_(pool), gifts_(std::move(gifts)) {
  grpc_init();  // Or gRPC would shut down and start again with each connection.
}

Kubelet::~Kubelet() = default;

Result<std::vector<Container>> Kubelet::containers() const {
  v1::Pods listed;
  FARGPU_TRY(call<v1::PodResourcesLister>(folder_ / "pod-resources/kubelet.sock", &v1::PodResourcesLister::Stub::List,
                                          v1::Everything(), listed));
  std::vector<Container> found;
  for (const v1::Pods::Pod& pod : listed.pods()) {
    for (const v1::Pods::Container& each : pod.containers()) {
      Container container{fmt::format("{}/{}/{}", pod.space(), pod.name(), each.name())};
      for (const v1::Pods::Devices& part : each.devices()) {
        if (Result<Devices> devices = devicesOf(part.ids()); devices && part.resource() == resource_)
          container.devices.merge(*devices);
      }
      if (!container.devices.empty()) found.push_back(std::move(container));
    }
  }
  return found;
}

Status Kubelet::registerAnew() {
  const std::filesystem::path folder = folder_ / "device-plugins";
  const std::string name = fileNameOf(resource_) + ".sock";
  // A kubelet that starts removes our socket.
  service_.reset();
  service_ = std::make_unique<Service>(*this, folder / name);
  if (!service_->listening())
    return Error{"cannot listen in " + folder.string() + "; check --kubelet, and run as root"};

  api::Introduction introduction;
  introduction.set_version("v1beta1");
  introduction.set_socket(name);
  introduction.set_resource(resource_);
  *introduction.mutable_options() = ourOptions();
  api::Nothing nothing;
  return call<api::Registration>(folder / "kubelet.sock", &api::Registration::Stub::Register, introduction, nothing);
}

}  // namespace fargpu::kubernetes
