#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <charconv>
#include <cstdio>

#include "tools/cli/commands.h"
#include "tools/cli/home.h"
#include "tools/cli/installation.h"
#include "tools/cli/smi.h"
#include "transport/auth/lane.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "vdev/node.h"

namespace fargpu::cli {
namespace {

// A person at a terminal ends the invite with Enter; anything else is read to its end.
std::string readInvite() {
  const bool terminal = ::isatty(STDIN_FILENO) != 0;
  if (terminal) logLine("paste the invite, then press Enter");
  std::string text;
  for (int c = 0; text.size() < 64 * kKiB && (c = std::getchar()) != EOF && !(terminal && c == '\n');)
    text += static_cast<char>(c);
  return text;
}

Result<mode_t> parseMode(std::string_view text) {
  text = trim(text);
  mode_t mode = 0;
  const auto [rest, code] = std::from_chars(text.data(), text.data() + text.size(), mode, 8);
  if (code != std::errc{} || rest != text.data() + text.size() || mode > 0777) {
    return Error{fmt::format("'{}' is not a mode; write it in octal, such as 0660 or 666", text)};
  }
  return mode;
}

// systemd then starts what is ordered after us, such as a container engine.
void tellSystemdOfReadiness() {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = std::string_view(name).copy(address.sun_path, sizeof address.sun_path);
  if (name[0] == '@') address.sun_path[0] = '\0';
  const std::string_view ready = "READY=1";
  ::sendto(Fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get(), ready.data(), ready.size(), MSG_DONTWAIT,
           reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + size);
}

}  // namespace

Status pair(const PairOptions& options) {
  FARGPU_LET(transport, parseTransport(options.transport));
  const std::string name(trim(options.name.value_or(Home::kDefaultHost)));
  FARGPU_TRY(checkName(name));
  const std::string typed = fmt::format("{}", fmt::join(options.invite, ""));  // A wrapped line comes as several words.
  FARGPU_LET(invite, Invite::parse(typed == "-" ? readInvite() : typed));
  FARGPU_LET(home, Home::locate());
  const Pairing pairing{invite, options.cleartext, transport};
  FARGPU_LET(admission, applyTo(pairing, false));
  if (transport == Transport::kRdma) FARGPU_TRY(whyNotRdma(pairing));
  FARGPU_TRY(home.savePairing(name, pairing));
  log("paired with {} as {}: {}", invite.address.text(), invite.name, fmt::join(admission.gpus, ", "));
  if (const auto usual = home.hostName(std::nullopt); !usual || *usual != name) {
    log("choose it with --host {0}, or FARGPU_HOST={0}", name);
  }
  return Ok{};
}

Status unpair(const HostChoice& host) {
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(name, home.hostName(host));
  if (!name) return Error{"no host is paired in " + home.folder().string()};
  FARGPU_TRY(home.removePairing(*name));
  log("unpaired {}; its invite stays valid until `fargpu revoke` is run on the host", *name);
  return Ok{};
}

Status attach(const AttachOptions& options) {
  FARGPU_LET(mode, parseMode(options.mode));
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(pairing, home.requiredPairing(options.host));
  if (options.memory) {
    FARGPU_LET(limit, parseSize(*options.memory));
    pairing.nodeMemory = limit;
    fillRandom(mutableBytesOf(pairing.node));
  }
  if (options.gpus) {
    FARGPU_LET(gpus, parseGpus(*options.gpus));
    pairing.nodeGpus = gpus;
  }
  // The host may well come up later, so this is no reason to stop.
  if (const auto reached = applyTo(pairing, false); !reached) logLine(reached.error().message);
  return vdev::presentNode(std::filesystem::absolute(options.node).lexically_normal(), mode, pairing,
                           tellSystemdOfReadiness);
}

Status smi(const HostChoice& host) {
  FARGPU_TRY(provideNode(host));
  return printSmi((libraryFolder("fargpu") / "libnvidia-ml.so.1").c_str());
}

}  // namespace fargpu::cli
