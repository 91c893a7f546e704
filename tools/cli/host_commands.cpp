#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <charconv>
#include <csignal>
#include <thread>

#include "backend/sandbox/sandbox.h"
#include "tools/cli/commands.h"
#include "tools/cli/home.h"
#include "tools/cli/installation.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/rdma/rdma.h"

namespace fargpu::cli {
namespace {

// The first address by which another machine might reach this one.
std::string outwardAddress() {
  ifaddrs* all = nullptr;
  ::getifaddrs(&all);
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(all, ::freeifaddrs);
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    const bool outward = (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    if (outward && each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET) {
      return ::inet_ntoa(reinterpret_cast<sockaddr_in*>(each->ifa_addr)->sin_addr);
    }
  }
  return "127.0.0.1";
}

Result<Address> addressToGive(const Home& home, const std::optional<std::string>& chosen) {
  if (chosen) return Address::parse(*chosen);
  FARGPU_LET(serving, home.serving());
  Address address = serving ? serving->address : Address{"0.0.0.0"};
  if (address.host == "0.0.0.0" || address.host == "::") {
    address.host = outwardAddress();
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

// The first SIGTERM lets running sessions finish. A second, like any other signal, ends them.
[[noreturn]] void serveUntilDrained(listener::Listener& listener) {
  sigset_t terminate;
  ::sigemptyset(&terminate);
  ::sigaddset(&terminate, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &terminate, nullptr);
  std::thread([&] { listener.run(); }).detach();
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
  Result<listener::Settings> settings = settingsForDriver(options.driver);
  if (!settings) {
    const char* remedy =
        options.driver == "nvidia" ? ". Install NVIDIA's driver, or run kernels on the CPU with --driver soft" : "";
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
  const Result<Fd> running = home.saveServing({address, options.driver, describeCarrier()});
  if (!running) return running.error();

  for (unsigned i = 0; i < settings->gpus.count; ++i) {
    log("GPU {}: {}, {}", i, settings->gpus.list[i].name.data(), settings->gpus.list[i].uuid.data());
  }
  if (const Result<std::string> devices = rdma::describe()) log("offering RDMA on {}", *devices);
  logLine(sandbox::describe());
  log("serving on {}, over {}", address.text(), describeCarrier());
  listener::Listener listener(std::move(*settings), std::move(key), std::move(socket));
  serveUntilDrained(listener);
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
