#include <CLI/CLI.hpp>

#include "tools/cli/daemon.h"
#include "tools/cli/home.h"
#include "tools/kubernetes/plugin/kubelet.h"
#include "tools/kubernetes/plugin/staging.h"
#include "transport/base/log.h"
#include "vdev/holder.h"

namespace fargpu::kubernetes {
namespace {

constexpr std::chrono::seconds kFollowPeriod{1};

struct PluginOptions {
  std::string hosts, name, resource = "fargpu.dev/gpu", nodes = "socket", transport = "auto";
  std::string kubelet = "/var/lib/kubelet", state = "/var/lib/fargpu";
  std::optional<std::string> slice, metrics;
  bool cleartext = false;
};

void describeOptions(CLI::App& app, PluginOptions& options) {
  app.set_version_flag("--version", "fargpu " FARGPU_VERSION);
  app.option_defaults()->always_capture_default();
  app.add_option("--hosts", options.hosts, "A folder with a file for each host, holding its invite")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--name", options.name, "This machine's name in the cluster")->required();
  app.add_option("--resource", options.resource, "What pods ask for");
  app.add_option_function<std::string>(
      "--slice", [&](const std::string& size) { options.slice = size; },
      "Offer slices of this much memory, such as 8G, in place of whole GPUs");
  app.add_option("--nodes", options.nodes, "fuse adds the node's ioctls, and needs privileges")
      ->check(CLI::IsMember({"socket", "fuse"}));
  app.add_option("--transport", options.transport, "auto, tcp or rdma");
  app.add_flag("--cleartext", options.cleartext, "Authenticate, but do not encrypt");
  app.add_option("--kubelet", options.kubelet, "The kubelet's folder");
  app.add_option("--state", options.state, "For libraries and nodes. The kubelet must see it at the same path");
  app.add_option_function<std::string>(
      "--metrics", [&](const std::string& address) { options.metrics = address; },
      "HOST:PORT on which to answer /metrics and /health");
}

Result<Pool::Settings> poolSettings(const PluginOptions& options, const std::filesystem::path& state) {
  FARGPU_LET(transport, cli::parseTransport(options.transport));
  FARGPU_LET(slice, options.slice ? parseSize(*options.slice) : std::uint64_t{0});
  if (options.slice && (slice < kMiB || slice > 1024 * 1024 * kMiB)) return Error{"a slice must be between 1M and 1T"};
  if (trim(options.name).empty() || options.name.size() + options.resource.size() > 600)
    return Error{"--name must be this machine's name in the cluster"};
  return Pool::Settings{
      options.hosts,
      state / "nodes",
      {.cleartext = options.cleartext, .transport = transport, .holder = options.name + "/" + options.resource},
      slice,
      options.nodes == "fuse" ? NodeKind::kFuse : NodeKind::kSocket};
}

Status followKubelet(Kubelet& kubelet, Pool& pool) try {
  FARGPU_LET(running, kubelet.containers());
  pool.follow(running);
  pool.readInvites();
  if (kubelet.registered()) return Ok{};
  FARGPU_TRY(kubelet.registerAnew());
  logLine("registered with the kubelet");
  return Ok{};
} catch (const std::exception& problem) {
  return Error{problem.what()};
}

Status runPlugin(const PluginOptions& options) {
  // As a container's first process it would otherwise ignore these.
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { ::_exit(0); });
  const std::filesystem::path state = std::filesystem::absolute(options.state) / fileNameOf(options.resource);
  FARGPU_LET(settings, poolSettings(options, state));
  FARGPU_LET(address, Address::parse(options.metrics.value_or("127.0.0.1")));
  FARGPU_LET(monitoring, options.metrics ? listenTcp(address) : Fd());
  // Whoever can reach a node can use its GPU.
  std::filesystem::create_directories(settings.nodes);
  std::filesystem::permissions(settings.nodes, std::filesystem::perms::owner_all);
  FARGPU_LET(gifts, stageGifts(state / "files"));

  Pool pool(settings);
  Kubelet kubelet(std::filesystem::absolute(options.kubelet), options.resource, pool, gifts);
  const cli::Monitored monitored{[&] { return pool.metrics(); },
                                 [&] { return kubelet.registered() ? "" : "not registered with the kubelet"; }};
  if (monitoring) {
    log("metrics are at http://{}/metrics", localAddress(monitoring.get()).text());
    std::thread([&] { cli::serveMonitoring(monitoring, monitored); }).detach();
  }
  for (std::string said;; std::this_thread::sleep_for(kFollowPeriod)) {
    const Status followed = followKubelet(kubelet, pool);
    const std::string problem = followed ? "" : followed.error().message;
    if (std::exchange(said, problem) != problem && !followed) logLine(problem);
  }
}

int dispatchPlugin(int count, char** words) {
  cli::prepareToServe();
  if (count == 3 && std::string_view(words[1]) == "hold") return vdev::runHolder(words[2]);

  Status done = Ok{};
  if (count == 3 && std::string_view(words[1]) == "node") {
    done = runNodeDaemon(words[2]);
  } else {
    CLI::App app("Offers the GPUs of fargpu's hosts to this machine's kubelet", "fargpu-device-plugin");
    PluginOptions options;
    describeOptions(app, options);
    CLI11_PARSE(app, count, words);
    done = runPlugin(options);
  }
  if (!done) logLine(done.error().message);
  return done ? 0 : 1;
}

}  // namespace
}  // namespace fargpu::kubernetes

int main(int count, char** words) { fargpu::cli::runAndExit(fargpu::kubernetes::dispatchPlugin, count, words); }
