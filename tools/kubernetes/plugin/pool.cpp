#include "tools/kubernetes/plugin/pool.h"

#include <sys/mount.h>

#include <random>

#include "tools/cli/record.h"
#include "transport/base/log.h"
#include "transport/wire/door.h"

namespace fargpu::kubernetes {
namespace {

// The kubelet lists no init container, so one's devices are kept this long, and then for as long as it has sessions.
constexpr std::chrono::minutes kUnlistedTime{10};

// A node leads to one host. Its memory limit is over all its GPUs, so slices of two would let one be overdrawn.
std::pair<std::string, unsigned> groupOf(const Device& device) { return {device.host, device.slice ? device.gpu : 0}; }

Status checkTogether(const Devices& devices) {
  if (!devices.empty() && groupOf(*devices.begin()) == groupOf(*devices.rbegin())) return Ok{};
  return Error{"a container's GPUs must be of one host, and its slices of one GPU"};
}

// `count` from the group that has the most to spare, which spreads the traffic. Among equals chance decides, so that
// machines seldom ask for the same.
std::optional<Devices> pick(std::vector<Offer> candidates, const Devices& required, std::size_t count) {
  std::ranges::shuffle(candidates, std::mt19937(std::random_device()()));
  std::ranges::partition(candidates, &Offer::held);
  std::map<std::pair<std::string, unsigned>, std::size_t> sizes;
  for (const Offer& each : candidates) ++sizes[groupOf(each.device)];
  const auto best =
      std::ranges::max_element(candidates, {}, [&](const Offer& each) { return sizes[groupOf(each.device)]; });
  if (required.empty() && best == candidates.end()) return std::nullopt;

  const auto group = groupOf(required.empty() ? best->device : *required.begin());
  Devices chosen = required;
  for (const Offer& each : candidates) {
    if (chosen.size() < count && groupOf(each.device) == group) chosen.insert(each.device);
  }
  return chosen.size() == count ? std::optional(chosen) : std::nullopt;
}

Result<Pairing> readPairing(const std::filesystem::path& file, Pairing common) {
  FARGPU_LET(text, cli::readSmall(file));
  FARGPU_LET(invite, Invite::parse(text.value_or("")));
  common.invite = invite;
  return common;
}

}  // namespace

Host& Pool::hostNamed(const std::string& name) {
  const std::lock_guard lock(hostsMutex_);
  return hosts_.try_emplace(name, name, settings_.slice).first->second;
}

std::vector<std::pair<std::string, Host*>> Pool::hosts() const {
  const std::lock_guard lock(hostsMutex_);
  std::vector<std::pair<std::string, Host*>> all;
  all.reserve(hosts_.size());
  for (auto& [name, host] : hosts_) all.emplace_back(name, &host);
  return all;
}

void Pool::readInvites() {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(settings_.invites)) {
    const std::string name = file.path().filename();
    if (name[0] == '.') continue;  // A mounted Secret keeps its versions in such folders.
    names.insert(name);
    hostNamed(name).pairWith(readPairing(file.path(), settings_.pairing));
  }
  for (const auto& [name, host] : hosts()) {
    if (!names.contains(name)) host->pairWith(Error{"its invite is not in " + settings_.invites.string()});
  }
}

std::vector<Offer> Pool::offers() const {
  const auto all = hosts();
  std::vector<Offer> found;
  for (const auto& [name, host] : all) {
    std::size_t room = kMaxSpareDevices / all.size();
    for (Offer& offer : host->offers()) {
      if (!offer.held && room == 0) continue;
      room -= offer.held ? 0 : 1;
      found.push_back(std::move(offer));
    }
  }
  return found;
}

Result<Devices> Pool::choose(const Devices& available, const Devices& required, std::size_t count) {
  // Each refusal brings that host's stock, or shows that it is lost.
  constexpr int kTries = 8;
  Status last = Ok{};
  for (int tries = 0; tries < kTries; ++tries) {
    std::vector<Offer> candidates = offers();
    std::erase_if(candidates, [&](const Offer& each) { return !each.healthy || !available.contains(each.device); });
    const std::optional<Devices> chosen = pick(std::move(candidates), required, count);
    if (!chosen) break;
    last = reserve(*chosen);
    if (last) return *chosen;
  }
  return Error{fmt::format(
      "no one {} free just now{}; the pod must be made again, as a controller does by itself",
      fmt::format(settings_.slice != 0 ? fmt::runtime("GPU has {} slices") : fmt::runtime("host has {} GPUs"), count),
      last ? "" : " (" + last.error().message + ")")};
}

Status Pool::reserve(const Devices& devices) {
  FARGPU_TRY(checkTogether(devices));
  return hostNamed(devices.begin()->host).reserve(devices);
}

// Containers that run at the same time have no device in common, so the first tells them apart.
std::filesystem::path Pool::folderOf(const Devices& devices) const {
  const Device& first = *devices.begin();
  return settings_.nodes / first.host / fmt::format("{}-{}", first.gpu, first.slice.value_or(0));
}

cli::Gift Pool::nodeOf(const Devices& devices) const {
  using enum cli::Gift::Kind;
  return {nodeIn(folderOf(devices), settings_.kind), wire::kDefaultNode,
          settings_.kind == NodeKind::kFuse ? kWritable : kReadOnly};
}

// The host counts the memory of a node's sessions together, even across a restart of its daemon.
std::uint64_t Pool::idOf(const Devices& devices) const {
  const std::string name = settings_.pairing.holder + "/" + devices.begin()->id();
  return loadAt<std::uint64_t>(sha256(std::as_bytes(std::span(name))).data());
}

// With `nodesMutex_` held, as for the next.
Status Pool::serve(const Container& container) {
  const Devices& devices = container.devices;
  FARGPU_LET(pairing, hostNamed(devices.begin()->host).pairing());
  pairing.node = idOf(devices);
  pairing.nodeMemory = devices.begin()->slice ? settings_.slice * devices.size() : 0;
  pairing.pod = container.name;
  for (const Device& each : devices) {
    if (pairing.nodeGpus.empty() || !each.slice) pairing.nodeGpus.push_back(std::to_string(each.gpu));
  }
  FARGPU_LET(daemon, NodeDaemon::start(folderOf(devices), settings_.kind, pairing));
  nodes_.emplace(devices, Node{container.name, pairing.invite.text(), std::move(daemon)});
  return Ok{};
}

void Pool::endNodesWith(const Devices& devices) {
  std::erase_if(nodes_, [&](const auto& each) { return overlap(each.first, devices); });
}

Status Pool::prepare(const Devices& devices, const std::vector<Container>& running) {
  FARGPU_TRY(reserve(devices));
  // An init container is not listed, but mostly shares a device with one of its pod that is.
  Container starting{"", devices};
  Devices listed;
  for (const Container& each : running) {
    if (!overlap(each.devices, devices)) continue;
    starting.name = each.name;
    listed.insert(each.devices.begin(), each.devices.end());
  }
  if (!std::ranges::includes(listed, devices)) hostNamed(devices.begin()->host).keep(devices, kUnlistedTime);

  const std::lock_guard lock(nodesMutex_);
  endNodesWith(devices);
  // An earlier container may still have the folder mounted, and must not reach the new node by it.
  ::umount2(nodeIn(folderOf(devices), NodeKind::kFuse).c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  std::filesystem::remove_all(folderOf(devices));
  std::filesystem::create_directories(folderOf(devices));
  return serve(starting);
}

void Pool::follow(const std::vector<Container>& running) {
  const std::lock_guard lock(nodesMutex_);
  for (const Container& each : running) {
    for (const Device& device : each.devices) hostNamed(device.host).keep({device});
  }
  // A kubelet that has just started lists nothing, and a pod deleted by force is gone from its list before it ends.
  for (const auto& [devices, node] : nodes_) {
    Host& host = hostNamed(devices.begin()->host);
    if (host.hasSessionsOf(idOf(devices))) host.keep(devices);
  }
  for (const auto& [name, host] : hosts()) endNodesWith(host->releaseUnkept());

  std::erase_if(nodes_, [&](const auto& each) {
    const Result<Pairing> now = hostNamed(each.first.begin()->host).pairing();
    return !each.second.daemon.running() || (now && now->invite.text() != each.second.invite);
  });
  for (const Container& each : running) {
    const bool served =
        std::ranges::any_of(nodes_, [&](const auto& node) { return overlap(node.first, each.devices); });
    if (served || !checkTogether(each.devices) || !std::filesystem::exists(folderOf(each.devices)) ||
        !hostNamed(each.devices.begin()->host).pairing()) {
      continue;
    }
    if (const Status again = serve(each); !again) log("{}: {}", each.name, again.error().message);
  }
}

cli::MetricsPage Pool::metrics() const {
  using enum prometheus::MetricType;
  cli::MetricsPage page;
  page.begin("fargpu_host_up", Gauge, "1 if the host answered when it was last asked.");
  for (const auto& [name, host] : hosts()) page.add(host->reachable() ? 1 : 0, {{"host", name}});
  page.begin("fargpu_devices", Gauge, "A host's devices, as this machine sees them.");
  for (const auto& [name, host] : hosts()) {
    std::map<std::string, std::uint64_t> counts = {{"held", 0}, {"free", 0}, {"unhealthy", 0}};
    for (const Offer& each : host->offers()) ++counts[!each.healthy ? "unhealthy" : each.held ? "held" : "free"];
    for (const auto& [state, count] : counts) page.add(count, {{"host", name}, {"state", state}});
  }
  page.begin("fargpu_container_devices", Gauge, "The devices behind a container's node.");
  const std::lock_guard lock(nodesMutex_);
  for (const auto& [devices, node] : nodes_) {
    if (!node.pod.empty())
      page.add(devices.size(), cli::MetricsPage::withPod({{"host", devices.begin()->host}}, node.pod));
  }
  return page;
}

}  // namespace fargpu::kubernetes
