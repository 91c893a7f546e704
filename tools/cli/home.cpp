#include "tools/cli/home.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/file.h>

#include "backend/listener/caches.h"
#include "tools/cli/record.h"
#include "transport/base/text.h"

namespace fargpu::cli {
namespace {

using enum toml::node_type;

Error damaged(const std::filesystem::path& path, const Error& cause) { return {path.string() + ": " + cause.message}; }

std::string textOf(const toml::table& record, const char* key) { return record[key].value_or(std::string()); }

// Below the first of the variables that is set.
std::optional<std::filesystem::path> folderBy(std::initializer_list<std::pair<const char*, const char*>> choices) {
  for (const auto& [variable, below] : choices) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::absolute(value) / below;
  }
  return std::nullopt;
}

std::vector<std::string> recordNames(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code noFolder;
  for (const auto& file : std::filesystem::directory_iterator(folder, noFolder)) {
    if (file.path().extension() == ".toml" && checkName(file.path().stem().string()))
      names.push_back(file.path().stem());
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace

Address outward(Address listening) {
  if (listening.host != "0.0.0.0" && listening.host != "::") return listening;
  ifaddrs* all = nullptr;
  ::getifaddrs(&all);
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(all, ::freeifaddrs);
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    const bool leadsOut = (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    if (leadsOut && each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET) {
      return {::inet_ntoa(reinterpret_cast<sockaddr_in*>(each->ifa_addr)->sin_addr), listening.port};
    }
  }
  return {"127.0.0.1", listening.port};
}

Result<Transport> parseTransport(std::string_view text) {
  const auto* found = std::find(kTransportNames.begin(), kTransportNames.end(), lowercase(trim(text)));
  if (found == kTransportNames.end())
    return Error{fmt::format("'{}' is not a transport; write auto, tcp or rdma", text)};
  return static_cast<Transport>(found - kTransportNames.begin());
}

Result<std::vector<std::string>> parseGpus(const std::string& text) {
  if (lowercase(trim(text)) == "all") return std::vector<std::string>();
  std::vector<std::string> entries = splitList(text);
  const auto valid = [](const std::string& entry) {
    const bool uuid = lowercase(entry).starts_with("gpu-");
    return !entry.empty() &&
           entry.find_first_not_of(uuid ? "0123456789abcdefABCDEF-" : "0123456789", uuid ? 4 : 0) == std::string::npos;
  };
  if (entries.empty() || !std::all_of(entries.begin(), entries.end(), valid)) {
    return Error{
        fmt::format("'{}' is not a list of GPUs; write numbers or UUIDs with commas between, such as 0,2", text)};
  }
  return entries;
}

Result<Home> Home::locate() {
  const auto folder = folderBy({{"FARGPU_HOME", ""}, {"XDG_CONFIG_HOME", "fargpu"}, {"HOME", ".config/fargpu"}});
  if (!folder) return Error{"there is nowhere to keep settings; set FARGPU_HOME or HOME"};
  const auto cache = folderBy({{"FARGPU_HOME", "cache"}, {"XDG_CACHE_HOME", "fargpu"}, {"HOME", ".cache/fargpu"}});
  return Home(*folder, cache.value_or(*folder / "cache"));
}

Result<HostKey> Home::hostKey() const {
  const std::filesystem::path path = folder_ / "host-key.pem";
  FARGPU_LET(pem, readSmall(path));
  if (pem) {
    Result<HostKey> key = HostKey::fromPem(*pem);
    return key ? std::move(key) : damaged(path, key.error());
  }
  // `serve` and `invite` may both be making one. The first stands, and both read it.
  FARGPU_LET(made, HostKey::generate());
  FARGPU_TRY(writePrivate(path, made.pem(), IfExists::kKeep));
  if (!std::filesystem::exists(path)) return damaged(path, {"it is a link to nothing"});
  return hostKey();
}

Result<std::optional<listener::Grant>> Home::grant(const std::string& name) const {
  const std::filesystem::path path = grantFile(name);
  FARGPU_LET(record, readRecord(path, {{"secret_sha256", string},
                                       {"gpus", string},
                                       {"memory", integer},
                                       {"expires", integer},
                                       {"sessions", integer},
                                       {"pinned", integer}}));
  if (!record) return std::optional<listener::Grant>();
  const auto memory = (*record)["memory"].value_or(std::int64_t{0});
  const auto sessions = (*record)["sessions"].value_or(std::int64_t{0});
  const auto pinned = (*record)["pinned"].value_or(std::int64_t{0});
  listener::Grant grant{.gpus = splitList(textOf(*record, "gpus")),
                        .memory = static_cast<std::uint64_t>(memory),
                        .expires = (*record)["expires"].value_or(std::int64_t{0}),
                        .sessions = static_cast<std::uint32_t>(sessions),
                        .pinned = static_cast<std::uint64_t>(pinned)};
  if (!fromHex(textOf(*record, "secret_sha256"), grant.secretDigest) || memory < 0 || pinned < 0 ||
      sessions != grant.sessions) {
    return damaged(path, {"it is damaged; revoke the invite and make it again"});
  }
  return std::optional(grant);
}

Status Home::saveGrant(const std::string& name, const listener::Grant& grant) const {
  toml::table record{{"secret_sha256", toHex(grant.secretDigest)},
                     {"gpus", fmt::format("{}", fmt::join(grant.gpus, ","))},
                     {"memory", static_cast<std::int64_t>(grant.memory)},
                     {"expires", grant.expires}};
  // Only where they are set, so that an older fargpu refuses just the invites whose limits it would not keep.
  if (grant.sessions != 0) record.insert("sessions", grant.sessions);
  if (grant.pinned != 0) record.insert("pinned", static_cast<std::int64_t>(grant.pinned));
  FARGPU_TRY(writeRecord(grantFile(name), record));
  return Ok{};
}

Status Home::removeGrant(const std::string& name) const {
  const Result<std::optional<listener::Grant>> old = grant(name);
  if (::unlink(grantFile(name).c_str()) == 0) {
    std::error_code inUse;
    if (const auto ended = old ? *old : std::nullopt) {
      std::filesystem::remove_all(ended->folderIn(folder_), inUse);
      std::filesystem::remove_all(ended->podFoldersIn(folder_), inUse);
    }
    for (const char* kind : listener::Caches::kSuffixes) std::filesystem::remove(cacheFolder_ / (name + kind), inUse);
    return Ok{};
  }
  if (errno == ENOENT) return Error{"there is no invite named " + name + "; `fargpu status` lists them"};
  return Error::fromErrno("remove " + grantFile(name).string());
}

std::vector<std::string> Home::grantNames() const { return recordNames(folder_ / "invites"); }

std::vector<std::string> Home::hostNames() const {
  std::vector<std::string> names = recordNames(folder_ / "hosts");
  std::erase(names, kDefaultHost);
  // One that cannot be read is not absent, or programs would run on this machine instead.
  if (::access(pairingFile(kDefaultHost).c_str(), F_OK) == 0 || errno != ENOENT)
    names.insert(names.begin(), kDefaultHost);
  return names;
}

Result<std::optional<std::string>> Home::hostName(const std::optional<std::string>& name) const {
  const std::vector<std::string> names = hostNames();
  const std::string wanted(trim(name.value_or(names.size() == 1 ? names[0] : kDefaultHost)));
  if (std::find(names.begin(), names.end(), wanted) != names.end()) return std::optional(wanted);
  if (!name && names.empty()) return std::optional<std::string>();
  if (!name) return Error{fmt::format("several hosts are paired; name one of {}", fmt::join(names, ", "))};
  if (names.empty())
    return Error{fmt::format("no host is paired as '{0}'; run `fargpu pair --name {0} INVITE`", wanted)};
  return Error{fmt::format("no host is paired as '{}'; name one of {}", wanted, fmt::join(names, ", "))};
}

Result<Pairing> Home::requiredPairing(const std::optional<std::string>& name) const {
  FARGPU_LET(found, pairing(name));
  if (!found)
    return Error{fmt::format("no host is paired in {}; run `fargpu pair INVITE` as this user", folder_.string())};
  return *found;
}

Status Home::removePairing(const std::string& name) const {
  if (::unlink(pairingFile(name).c_str()) != 0) return Error::fromErrno("remove " + pairingFile(name).string());
  return Ok{};
}

Result<std::optional<Pairing>> Home::pairing(const std::optional<std::string>& name) const {
  FARGPU_LET(chosen, hostName(name));
  if (!chosen) return std::optional<Pairing>();
  const std::filesystem::path path = pairingFile(*chosen);
  FARGPU_LET(record, readRecord(path, {{"invite", string}, {"cleartext", boolean}, {"transport", string}}));
  if (!record) return std::optional<Pairing>();
  const Result<Invite> invite = Invite::parse(textOf(*record, "invite"));
  if (!invite) return damaged(path, invite.error());
  const Result<Transport> transport = parseTransport((*record)["transport"].value_or("auto"));
  if (!transport) return damaged(path, transport.error());
  return std::optional(Pairing{*invite, (*record)["cleartext"].value_or(false), *transport});
}

Status Home::savePairing(const std::string& name, const Pairing& pairing) const {
  FARGPU_TRY(writeRecord(pairingFile(name),
                         toml::table{{"invite", pairing.invite.text()},
                                     {"cleartext", pairing.cleartext},
                                     {"transport", kTransportNames.at(static_cast<std::size_t>(pairing.transport))}}));
  return Ok{};
}

Result<Fd> Home::saveServing(const Serving& serving) const {
  toml::table record{{"address", serving.address.text()},
                     {"driver", serving.driver},
                     {"carrier", serving.carrier},
                     {"metrics", serving.metrics}};
  if (serving.asOperator) record.insert("operator", serving.asOperator->text());
  Result<Fd> file = writeRecord(folder_ / "serving.toml", record);
  if (file) ::flock(file->get(), LOCK_EX);
  return file;
}

Result<std::optional<Serving>> Home::serving() const {
  const std::filesystem::path path = folder_ / "serving.toml";
  FARGPU_LET(
      record,
      readRecord(
          path,
          {{"address", string}, {"driver", string}, {"carrier", string}, {"metrics", string}, {"operator", string}}));
  if (!record) return std::optional<Serving>();
  const Result<Address> address = Address::parse(textOf(*record, "address"));
  if (!address) return damaged(path, address.error());
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool running = file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0;
  const Result<Invite> asOperator = Invite::parse(textOf(*record, "operator"));
  return std::optional(Serving{*address, textOf(*record, "driver"), textOf(*record, "carrier"), running,
                               textOf(*record, "metrics"), asOperator ? std::optional(*asOperator) : std::nullopt});
}

Result<std::optional<Pairing>> Home::runningServer() const {
  FARGPU_LET(found, serving());
  if (!found || !found->running) return std::optional<Pairing>();
  if (!found->asOperator) return Error{"the running `fargpu serve` is of an older release; restart it"};
  return std::optional(Pairing{*found->asOperator});
}

}  // namespace fargpu::cli
