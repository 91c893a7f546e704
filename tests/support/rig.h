#pragma once

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "transport/auth/invite.h"

namespace fargpu::test {

std::string readFile(const std::filesystem::path& path);
void writeFile(const std::filesystem::path& path, std::string_view text);

// A GPU host with two software devices and a client, each with its own settings in a scratch folder.
// When it ends it fails the test if any process is left behind.
class Rig {
 public:
  Rig();
  Rig(const Rig&) = delete;
  virtual ~Rig();

  std::filesystem::path path(std::string_view name) const { return folder_ / name; }

  // Where to attach a node, and what it then is: a CUSE device if FARGPU_TEST_CUSE is set, as it is in the guest.
  std::string nodePath(const std::string& name) const;
  static std::string nodeKind();

  // Command lines. The prefixes go before each, to run it in a namespace, under a filter or with a variable.
  Words onHost(const Words& arguments) const;
  Words onClient(const Words& arguments) const;
  Words scenario(const Words& steps, const Words& runOptions = {}) const;
  Words hostPrefix, clientPrefix;
  std::string driver = "soft";

  void serve(const Words& options = {}, const std::string& listen = "127.0.0.1:0");
  Process& host() { return *host_; }
  const Address& hostAddress() const { return address_; }

  // The process id of the host's next session.
  pid_t awaitWorker();

  Invite invite(const Words& options = {}, const std::string& name = "alice") const;

  // Stores the pairing without asking the host, which `fargpu pair` does.
  void storePairing(const Invite& invite) const;
  void serveAndPair(const Words& inviteOptions = {});

 private:
  std::filesystem::path folder_;
  std::unique_ptr<Process> host_;
  Address address_;
};

}  // namespace fargpu::test
