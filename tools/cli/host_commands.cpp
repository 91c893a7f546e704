#include <charconv>
#include <csignal>
#include <sstream>
#include <thread>

#include "backend/sandbox/sandbox.h"
#include "tools/cli/commands.h"
#include "tools/cli/home.h"
#include "tools/cli/installation.h"
#include "tools/cli/metrics.h"
#include "tools/cli/wsl.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/rdma/rdma.h"

namespace fargpu::cli {
namespace {

Result<Address> addressToGive(const Home& home, const std::optional<std::string>& chosen) {
  if (chosen) return Address::parse(*chosen);
  FARGPU_LET(serving, home.serving());
  const Address listening = serving ? serving->address : Address{"0.0.0.0"}, address = outward(listening);
  if (stepsPastWslNat(address)) {
    log("the invite points to {}, which WSL2's NAT hides from other machines; `fargpu doctor` says what to do",
        address.text());
  } else if (address.host != listening.host) {
    log("the invite points to {}; if clients reach this machine another way, give --address", address.text());
  }
  return address;
}

Result<std::uint32_t> parseCount(std::string_view text) {
  text = trim(text);
  std::uint32_t count = 0;
  const auto [rest, code] = std::from_chars(text.begin(), text.end(), count);
  if (code != std::errc{} || rest != text.end() || count == 0)
    return Error{fmt::format("'{}' is not a count; write a whole number, 1 or more", text)};
  return count;
}

Result<listener::Grant> grantFor(const InviteOptions& options, const Secret& secret) {
  listener::Grant grant{.secretDigest = sha256(secret)};
  if (options.gpus) {
    FARGPU_LET(gpus, parseGpus(*options.gpus));
    grant.gpus = gpus;
  }
  if (options.memory) {
    FARGPU_LET(memory, parseSize(*options.memory));
    grant.memory = memory;
  }
  if (options.sessions) {
    FARGPU_LET(sessions, parseCount(*options.sessions));
    if (sessions > worker::kMaxSessionsForName) {
      return Error{fmt::format("an invite can have at most {} sessions; make several", worker::kMaxSessionsForName)};
    }
    grant.sessions = sessions;
  }
  if (options.pinned) {
    FARGPU_LET(pinned, parseSize(*options.pinned));
    grant.pinned = pinned;
  }
  if (options.expires) {
    FARGPU_LET(lifetime, parseDuration(*options.expires));
    grant.expires = std::time(nullptr) + lifetime.count();
  }
  return grant;
}

Result<listener::Caches::Settings> cachesFor(const ServeOptions& options, const Home& home) {
  if (options.noCache) return listener::Caches::Settings{};
  const std::uint64_t installed = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize();
  FARGPU_LET(memory, options.cacheMemory ? parseSize(*options.cacheMemory) : installed / 4);
  FARGPU_LET(disk, options.cacheDisk ? parseSize(*options.cacheDisk) : std::uint64_t{0});
  return listener::Caches::Settings{home.cacheFolder(), memory, disk};
}

// By default a second `serve` on one machine takes any free port, and one with no loopback goes without. There is no
// descriptor if they are off.
Result<Fd> listenForMetrics(const std::optional<std::string>& chosen, const Address& serving) {
  constexpr std::uint16_t kUsualPort = 9447;
  if (!chosen) {
    Result<Fd> socket = serving.port == kDefaultPort ? listenTcp({"127.0.0.1", kUsualPort}) : Error{};
    if (!socket) socket = listenTcp({"127.0.0.1", 0});
    if (socket) return socket;
    log("there will be no metrics: {}", socket.error().message);
    return Fd();
  }
  if (lowercase(trim(*chosen)) == "off") return Fd();
  FARGPU_LET(address, Address::parse(*chosen));
  if (!trim(*chosen).ends_with(fmt::format(":{}", address.port))) address.port = kUsualPort;
  return listenTcp(address);
}

Invite operatorInvite(Address listening, const HostKey& key) {
  if (listening.host == "0.0.0.0") listening.host = "127.0.0.1";
  if (listening.host == "::") listening.host = "::1";
  std::array<std::byte, 8> unique{};
  fillRandom(unique);
  Invite made{"operator-" + toHex(unique), listening, key.fingerprint()};
  fillRandom(made.secret);
  return made;
}

void logWslSteps(const Address& listening) {
  const std::optional<std::string> steps = stepsPastWslNat(outward(listening));
  if (!steps) return;
  logLine("this is WSL2 behind its NAT, so other machines reach it only if Windows forwards the port");
  std::istringstream lines(*steps);
  for (std::string line; std::getline(lines, line);) logLine(line);
}

// The first SIGTERM lets running sessions finish. A second, like any other signal, ends them.
[[noreturn]] void serveUntilDrained(listener::Listener& listener, const Fd& metrics, const Reporter& reporter) {
  sigset_t terminate;
  ::sigemptyset(&terminate);
  ::sigaddset(&terminate, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &terminate, nullptr);
  std::thread([&] { listener.run(); }).detach();
  if (metrics) std::thread([&] { serveMetrics(metrics, reporter); }).detach();
  int signal = 0;
  ::sigwait(&terminate, &signal);
  ::pthread_sigmask(SIG_UNBLOCK, &terminate, nullptr);
  listener.drain();
  ::_exit(0);
}

}  // namespace

Status serve(const ServeOptions& options) {
  FARGPU_LET(address, Address::parse(options.listen));
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(lease, options.lease ? parseDuration(*options.lease) : kDefaultLease);
  if (lease > std::chrono::days(30)) return Error{"a lease can be 30 days at most"};
  FARGPU_LET(caches, cachesFor(options, home));
  Result<listener::Settings> settings = settingsForDriver(locateDriver(options.driver));
  if (!settings) {
    const std::string remedy = options.driver == "nvidia" ? ". " + driverRemedy() : "";
    return Error{fmt::format("cannot use the driver '{}': {}{}", options.driver, settings.error().message, remedy)};
  }
  settings->allowCleartext = options.allowCleartext;
  settings->home = home.folder();
  settings->lease = lease;
  settings->release = FARGPU_VERSION;
  settings->caches = caches;
  settings->findGrant = [home](const std::string& name) { return home.grant(name); };
  FARGPU_LET(key, home.hostKey());
  FARGPU_LET(socket, listenTcp(address));
  address.port = localAddress(socket.get()).port;
  FARGPU_LET(metrics, listenForMetrics(options.metrics, address));
  const std::string metricsAddress = metrics ? localAddress(metrics.get()).text() : "";
  const Invite asOperator = operatorInvite(localAddress(socket.get()), key);
  const bool named = options.driver == "nvidia" || options.driver == "soft";
  const Result<Fd> running = home.saveServing(
      {address, named ? options.driver : settings->driver, describeCarrier(), true, metricsAddress, asOperator});
  if (!running) return running.error();

  for (unsigned i = 0; i < settings->gpus.count; ++i) {
    log("GPU {}: {}, {}", i, settings->gpus.list[i].name.data(), settings->gpus.list[i].uuid.data());
  }
  if (const Result<std::string> devices = rdma::describe()) log("offering RDMA on {}", *devices);
  logLine(sandbox::describe());
  if (metrics) log("metrics are at http://{}/metrics", metricsAddress);
  logWslSteps(address);
  log("serving on {}, over {}", address.text(), describeCarrier());
  Reporter reporter(*settings, asOperator);
  listener::Listener listener(std::move(*settings), std::move(key), std::move(socket));
  reporter.watch(listener);
  serveUntilDrained(listener, metrics, reporter);
}

Status invite(const InviteOptions& options) {
  Invite made{.name = std::string(trim(options.name))};
  FARGPU_TRY(checkName(made.name));
  fillRandom(made.secret);
  FARGPU_LET(grant, grantFor(options, made.secret));
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(existing, home.grant(made.name));
  if (existing && !existing->expired()) {
    return Error{fmt::format("there is an invite named {0} already; choose another name, or `fargpu revoke {0}` first",
                             made.name)};
  }
  FARGPU_LET(address, addressToGive(home, options.address));
  FARGPU_LET(key, home.hostKey());
  made.address = address;
  made.fingerprint = key.fingerprint();
  if (existing) FARGPU_TRY(home.removeGrant(made.name));  // Or nothing would ever remove its folder.
  FARGPU_TRY(home.saveGrant(made.name, grant));
  fmt::print("{}\n", made.text());
  return Ok{};
}

Status revoke(const std::string& name) {
  FARGPU_TRY(checkName(trim(name)));
  FARGPU_LET(home, Home::locate());
  return home.removeGrant(std::string(trim(name)));
}

}  // namespace fargpu::cli
