#include "tests/support/rig.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

namespace fargpu::test {

namespace fs = std::filesystem;

std::string readFile(const fs::path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

void writeFile(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

Rig::Rig() {
  std::string folder = fs::temp_directory_path() / "fargpu-test-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) must<Ok>(Error::fromErrno("make " + folder));
  folder_ = folder;
  ::chmod(folder.c_str(), 0711);  // Other users must reach a node in it.
  fs::create_directory(path("tmp"));
  for (const char* name : {"FARGPU_STATS", "FARGPU_TRACE", "FARGPU_SOFT_DEVICES", "FARGPU_SOFT_MEMORY",
                           "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING"}) {
    ::unsetenv(name);
  }
  ::setenv("FARGPU_NODE", "none", 1);  // This machine's own node would lead to a host that is not ours to test.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Rig::~Rig() {
  host_.reset();
  for (std::vector<pid_t> left; !(left = children()).empty();) {
    for (const pid_t pid : left) {
      if (!awaitExit(pid)) {
        ADD_FAILURE() << "process " << pid << " was left behind";
        ::kill(pid, SIGKILL);
      }
      ::waitpid(pid, nullptr, 0);
    }
  }
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Rig::nodePath(const std::string& name) const {
  return nodeKind() == "CUSE device" ? "/dev/" + folder_.filename().string() + "-" + name : path(name).string();
}

std::string Rig::nodeKind() { return std::getenv("FARGPU_TEST_CUSE") != nullptr ? "CUSE device" : "FUSE file"; }

Words Rig::onHost(const Words& arguments) const {
  return hostPrefix + Words{"env", "FARGPU_HOME=" + path("host").string(), "FARGPU_SOFT_DEVICES=2", FARGPU_PROGRAM} +
         arguments;
}

Words Rig::onClient(const Words& arguments) const {
  return clientPrefix +
         Words{"env", "FARGPU_HOME=" + path("client").string(), "TMPDIR=" + path("tmp").string(), FARGPU_PROGRAM} +
         arguments;
}

Words Rig::scenario(const Words& steps, const Words& runOptions) const {
  return onClient(Words{"run"} + runOptions + Words{SCENARIO_PROGRAM} + steps);
}

void Rig::serve(const Words& options, const std::string& listen) {
  host_ = std::make_unique<Process>(onHost(Words{"serve", "--driver", driver, "--listen", listen} + options));
  const std::string line = host_->awaitLine("serving on ");
  address_ = must(Address::parse(line.substr(0, line.find(','))));
}

pid_t Rig::awaitWorker() { return std::stoi(host_->awaitLine("started a session, in process ")); }

Invite Rig::invite(const Words& options, const std::string& name) const {
  return must(Invite::parse(mustRun(onHost(Words{"invite", name} + options))));
}

void Rig::storePairing(const Invite& invite) const {
  writeFile(path("client/pairing.toml"), "format = 1\ninvite = '" + invite.text() + "'\n");
}

void Rig::serveAndPair(const Words& inviteOptions) {
  serve();
  mustRun(onClient({"pair", invite(inviteOptions).text()}));
}

}  // namespace fargpu::test
