#pragma once

#include <filesystem>

#include "backend/listener/grant.h"
#include "transport/auth/admission.h"

namespace fargpu::cli {

// By Transport.
inline constexpr std::array<const char*, 3> kTransportNames = {"auto", "tcp", "rdma"};
Result<Transport> parseTransport(std::string_view text);

// Numbers or UUIDs. "all" is the empty list.
Result<std::vector<std::string>> parseGpus(const std::string& text);

// What a running `fargpu serve` tells the other commands.
struct Serving {
  Address address;
  std::string driver;
  std::string carrier;
  bool running = false;
  std::string metrics;               // Their address; empty if they are off.
  std::optional<Invite> asOperator;  // Made afresh at each start, for `status`, `top` and `cache`.
};

// `listening`, with the first address by which another machine might reach this one in place of "any".
Address outward(Address listening);

// The folder of keys, invites and pairings: FARGPU_HOME, or else the XDG configuration folder.
// Each file is readable only by its owner, and is replaced in one step.
class Home {
 public:
  static Result<Home> locate();

  // Makes one if there is none.
  Result<HostKey> hostKey() const;

  Result<std::optional<listener::Grant>> grant(const std::string& name) const;
  Status saveGrant(const std::string& name, const listener::Grant& grant) const;
  Status removeGrant(const std::string& name) const;
  std::vector<std::string> grantNames() const;

  // With no name, these take the host that was paired without one, or else the only one.
  static constexpr const char* kDefaultHost = "default";
  Result<std::optional<std::string>> hostName(const std::optional<std::string>& name) const;
  Result<std::optional<Pairing>> pairing(const std::optional<std::string>& name = std::nullopt) const;
  Result<Pairing> requiredPairing(const std::optional<std::string>& name) const;

  Status savePairing(const std::string& name, const Pairing& pairing) const;
  Status removePairing(const std::string& name) const;
  std::vector<std::string> hostNames() const;

  // It counts as running for as long as the returned descriptor is open.
  Result<Fd> saveServing(const Serving& serving) const;
  Result<std::optional<Serving>> serving() const;

  // How to ask the `fargpu serve` of this folder, if it is running.
  Result<std::optional<Pairing>> runningServer() const;

  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& cacheFolder() const { return cacheFolder_; }

 private:
  Home(std::filesystem::path folder, std::filesystem::path cacheFolder)
      : folder_(std::move(folder)), cacheFolder_(std::move(cacheFolder)) {}
  std::filesystem::path grantFile(const std::string& name) const { return folder_ / "invites" / (name + ".toml"); }
  std::filesystem::path pairingFile(const std::string& name) const {
    return name == kDefaultHost ? folder_ / "pairing.toml" : folder_ / "hosts" / (name + ".toml");
  }

  std::filesystem::path folder_, cacheFolder_;
};

}  // namespace fargpu::cli
