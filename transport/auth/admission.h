#pragma once

#include <functional>
#include <vector>

#include "transport/auth/invite.h"
#include "transport/auth/reservation.h"
#include "transport/link/stream.h"
#include "transport/ring/channel.h"

// How a session starts. The relay applies to the listener over TLS, from which both derive the session's id and key. So
// the relay can open its lanes (lane.h) without waiting for the answer.
namespace fargpu {

// New fields and calls need no new version. Ends that are one version apart work together, and the newer one adapts.
// A change that it cannot adapt to adds 2.
inline constexpr std::uint16_t kProtocolVersion = 3;

// Says which end to upgrade, if they are further apart.
Status checkVersions(std::uint16_t client, std::uint16_t host);

using SessionId = std::array<std::byte, 16>;

// The first bytes on every connection, in the clear, so that the listener knows whose it is.
struct Preamble {
  static constexpr std::array<char, 6> kMagic = {'f', 'a', 'r', 'g', 'p', 'u'};
  enum class Purpose : std::uint8_t { kApply, kLane, kResume };

  std::array<char, 6> magic = kMagic;
  std::uint16_t version = kProtocolVersion;
  Purpose purpose = Purpose::kApply;
  LaneIndex lane = kControlLane;
  SessionId session{};
};
static_assert(sizeof(Preamble) == 26, "no padding may reach the wire");

// The program that a session is for, as NVML is to show it.
struct Caller {
  std::uint32_t pid = 0;           // As it sees itself.
  std::uint64_t pidNamespace = 0;  // Differs between machines too.
};

struct Application {
  std::string name;
  Secret secret{};
  bool wantsSession = false;
  bool cleartext = false;
  std::uint64_t node = 0;
  std::uint64_t nodeMemory = 0;
  Caller caller;
  std::optional<SessionId> asksAbout;
  bool probesLink = false;
  std::string question;
  std::vector<std::string> nodeGpus;
  std::string holder, pod;
  std::optional<Reservation> reservation;
};

struct Admission {
  std::string refusal;
  SessionId session{};
  Secret sessionKey{};
  std::vector<std::string> gpus;
  std::string carrier;
  std::uint64_t memory = 0;
  std::chrono::seconds lease = kDefaultLease;
  std::uint16_t version = kProtocolVersion;
  std::string release;
  std::uint32_t cudaVersion = 0;
  Stock stock;
};

enum class Transport : std::uint8_t { kAuto, kTcp, kRdma };

// A client's standing choice of host.
struct Pairing {
  Invite invite;
  bool cleartext = false;
  Transport transport = Transport::kAuto;
  std::uint64_t node = 0;
  std::uint64_t nodeMemory = 0;
  std::vector<std::string> nodeGpus;  // Indices or UUIDs among those granted; empty for all.
  std::string holder, pod;            // In a cluster.
};

// The relay's side. Errors name the host, the cause and the remedy. `applied` gets the session's id and key a round
// trip before the answer is in.
Result<Admission> applyTo(const Pairing& host, bool wantsSession, Caller caller = {},
                          const std::function<void(const Admission&)>& applied = nullptr);

// The answer has the host's stock.
Result<Admission> reserveOn(const Pairing& host, const Reservation& reservation);

// A connection on which the host is waiting to be measured (backend/listener/link_probe.h).
Result<std::unique_ptr<Stream>> applyToProbe(const Pairing& host);

// Puts a question to `fargpu serve`, which gives both their meaning. The answer is not yet printable.
Result<std::string> askHost(const Pairing& host, const std::string& question);

// Why `session` is over; empty if it is not. Fails if the host cannot be asked.
Result<std::string> askAbout(const Pairing& host, const SessionId& session, Clock::time_point deadline);

// The listener's side, after the preamble.
Result<Application> receiveApplication(Stream& stream, const HostKey& key, Clock::time_point deadline);
Status deriveSession(const Stream& stream, Admission& admission);
Status sendAdmission(Stream& stream, const Admission& admission);
Status sendAnswer(Stream& stream, const Admission& admission, std::string_view answer);

// Tells the applicant why, and returns the same.
Error refuse(Stream& stream, const Error& reason);

}  // namespace fargpu
