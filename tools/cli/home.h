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
};

// The folder of keys, invites and the pairing: FARGPU_HOME, or else the XDG configuration folder.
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

  Result<std::optional<Pairing>> pairing() const;
  Status savePairing(const Pairing& pairing) const;

  // It counts as running for as long as the returned descriptor is open.
  Result<Fd> saveServing(const Serving& serving) const;
  Result<std::optional<Serving>> serving() const;

  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& cacheFolder() const { return cacheFolder_; }

 private:
  Home(std::filesystem::path folder, std::filesystem::path cacheFolder)
      : folder_(std::move(folder)), cacheFolder_(std::move(cacheFolder)) {}
  std::filesystem::path grantFile(const std::string& name) const { return folder_ / "invites" / (name + ".toml"); }

  std::filesystem::path folder_, cacheFolder_;
};

}  // namespace fargpu::cli
