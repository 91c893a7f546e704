#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tools/cli/commands.h"
#include "tools/cli/home.h"
#include "tools/cli/installation.h"
#include "tools/cli/summary.h"
#include "tools/cli/wsl.h"
#include "transport/base/log.h"
#include "transport/base/spawn.h"
#include "transport/wire/door.h"
#include "vdev/relay.h"

namespace fargpu::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kNoStats =
    R"({"bytes_received": 0, "bytes_sent": 0, "calls": 0, "functions": {}, "processes": 0, "round_trips": 0})";

// A host for the private relay, and the backend behind it if that is to run here.
struct Host {
  Pairing pairing;
  std::unique_ptr<listener::Listener> embedded;
};

Result<Host> embeddedHost() {
  // The program's choice of GPUs reaches its worker in a message, and must not be applied twice.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::optional<std::string> choice = visible != nullptr ? std::optional<std::string>(visible) : std::nullopt;
  ::unsetenv("CUDA_VISIBLE_DEVICES");
  Result<listener::Settings> settings = settingsForDriver(locateDriver("nvidia"));
  const bool local = static_cast<bool>(settings);
  if (!local) settings = settingsForDriver("soft");
  if (choice) ::setenv("CUDA_VISIBLE_DEVICES", choice->c_str(), 1);
  if (!settings) return Error{"no host is paired, and the software device cannot start: " + settings.error().message};
  log("no host is paired; using {}", local ? fmt::format("this machine's {}", settings->gpus.list[0].name.data())
                                           : "the software device, which runs kernels on the CPU");

  FARGPU_LET(key, HostKey::generate());
  FARGPU_LET(socket, listenTcp({"127.0.0.1", 0}));
  Invite invite{"local", localAddress(socket.get()), key.fingerprint()};
  fillRandom(invite.secret);
  settings->dropPrivileges = false;  // The tenant is the user.
  settings->findGrant = [grant = std::optional(listener::Grant{sha256(invite.secret)})](const std::string&) {
    return grant;
  };
  return Host{{.invite = invite, .transport = Transport::kTcp},
              std::make_unique<listener::Listener>(std::move(*settings), std::move(key), std::move(socket))};
}

// Whoever reads the program's output must see it end when the program does, and Ctrl-C is the program's alone.
void leaveTheProgram() {
  ::setsid();
  std::vector<int> inherited;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd"))
    inherited.push_back(std::stoi(entry.path().filename()));
  const Fd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : inherited) {
    if (fd <= STDERR_FILENO) {
      ::dup2(null.get(), fd);
    } else if (::fcntl(fd, F_GETFD) == 0) {  // All of ours are close-on-exec.
      ::close(fd);
    }
  }
  std::signal(SIGCHLD, SIG_DFL);
  std::ignore = ::chdir("/");
}

// Lasts until the program, all that it started, and their sessions have ended. The descendants hold `lifeline`.
[[noreturn]] void runHelper(Host host, const Fd& door, const Fd& lifeline, pid_t program, const fs::path& folder) {
  leaveTheProgram();
  vdev::Relay relay(host.pairing, "private relay");
  if (host.embedded) std::thread([&] { host.embedded->run(); }).detach();
  std::thread([&] { vdev::serveSocket(relay, door); }).detach();

  awaitFd(lifeline.get(), 0, kForever);
  for (auto pause = 1ms; ::kill(program, 0) == 0 || !relay.idle(); pause = std::min(2 * pause, 500ms)) {
    std::this_thread::sleep_for(pause);
  }
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  ::_exit(0);
}

// The helper is a grandchild, so that the program can keep this process's id and has no child that it did not start.
Result<std::string> startPrivateRelay(Host host) {
  const std::string remedy = "; set TMPDIR to a folder that this user may write, with a short path";
  std::error_code problem;
  const fs::path temporary = fs::temp_directory_path(problem);
  if (problem) return Error{"there is no folder for the relay's socket: " + problem.message() + remedy};
  std::string folder = fs::absolute(temporary) / "fargpu-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return Error{Error::fromErrno("make " + folder).message + remedy};
  const std::string path = folder + "/relay";
  const Result<Fd> door = listenLocal(path);
  if (!door) {
    ::rmdir(folder.c_str());
    return Error{door.error().message + remedy};
  }
  FARGPU_LET(lifeline, localPair());

  const pid_t program = ::getpid(), child = ::fork();
  if (child < 0) return Error::fromErrno("start the relay");
  if (child == 0) {
    lifeline[1] = Fd();
    if (::fork() == 0) runHelper(std::move(host), *door, lifeline[0], program, folder);
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
  ::fcntl(lifeline[1].get(), F_DUPFD, 100);  // Inherited, and clear of the numbers that shell scripts pick.
  return path;
}

// Starts the file afresh now, since each of the program's processes adds to it.
Status sendTo(const char* variable, const std::string& path, std::string_view start = "") {
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || ::write(file.get(), start.data(), start.size()) < 0) return Error::fromErrno("write " + path);
  ::setenv(variable, fs::absolute(path).c_str(), 1);
  return Ok{};
}

// The summary needs statistics. If they are not wanted too, they go in a file that ends with this process.
Status arrangeSummary(const RunOptions& options, const std::optional<Pairing>& host) {
  const Fd memory(options.stats ? -1 : ::memfd_create("fargpu-stats", MFD_CLOEXEC));
  const std::string path = options.stats.value_or(fmt::format("/proc/{}/fd/{}", ::getpid(), memory.get()));
  if (!options.stats) FARGPU_TRY(sendTo("FARGPU_STATS", path, kNoStats));
  return forkAndSummarise(path, host);
}

// The interpreter, or a script that names it.
bool isPython(const std::string& program) {
  const fs::path path = findProgram(program);
  if (path.filename().string().starts_with("python")) return true;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::array<char, 256> start{};
  std::ifstream(path).get(start.data(), start.size());
  const std::string_view line = start.data();
  return line.starts_with("#!") && line.find("python") != std::string_view::npos;
}

// It goes last, since it does not pass calls on to other preloaded libraries.
void preloadNvidiaNode() {
  fs::path library = libraryFolder("fargpu") / "libfargpu-nvidia-node.so";
  // LD_PRELOAD cannot hold a space. The loader then finds the library through LD_LIBRARY_PATH.
  if (library.string().find(' ') != std::string::npos) library = library.filename();
  const char* others = std::getenv("LD_PRELOAD");
  const std::string before = others != nullptr && *others != '\0' ? std::string(others) + ":" : "";
  ::setenv("LD_PRELOAD", (before + library.string()).c_str(), 1);
}

}  // namespace

Result<std::optional<Pairing>> provideNode(const HostChoice& name) {
  const std::string node = wire::nodePath();
  const bool named = node != "none" && node != wire::kDefaultNode;
  if (named && name) log("using the node in FARGPU_NODE, and not the host {}", *name);
  if (named || (node != "none" && !name && wire::knock(node, wire::Knock::Purpose::kDescribe)))
    return std::optional<Pairing>();
  FARGPU_LET(home, Home::locate());
  FARGPU_LET(pairing, home.pairing(name));
  FARGPU_LET(host, pairing ? Host{*pairing} : embeddedHost());
  FARGPU_LET(socket, startPrivateRelay(std::move(host)));
  ::setenv("FARGPU_NODE", socket.c_str(), 1);
  return pairing;
}

void preferOurLibraries() {
  const char* others = std::getenv("LD_LIBRARY_PATH");
  const std::string rest = others != nullptr && *others != '\0' ? std::string(":") + others : "";
  ::setenv("LD_LIBRARY_PATH", (libraryFolder("fargpu").string() + rest).c_str(), 1);
}

Status run(const RunOptions& options) {
  if (options.command.empty()) return Error{"name the program to run: fargpu run -- PROGRAM ARGS..."};
  if (options.stats) FARGPU_TRY(sendTo("FARGPU_STATS", *options.stats, kNoStats));
  if (options.trace == "-") {
    ::setenv("FARGPU_TRACE", "1", 1);
  } else if (options.trace) {
    FARGPU_TRY(sendTo("FARGPU_TRACE", *options.trace));
  }

  FARGPU_LET(host, provideNode(options.host));
  if (options.summary) FARGPU_TRY(arrangeSummary(options, host));

  preferOurLibraries();
  // Not for every program: AddressSanitizer refuses to start behind a preloaded library.
  if (options.nvidiaNode.value_or(isPython(options.command[0]))) preloadNvidiaNode();

  const std::vector<char*> arguments = argumentsOf(options.command);
  ::execvp(arguments[0], arguments.data());
  const int code = errno;
  logLine(Error::fromCode("run " + options.command[0], code).message);
  ::_exit(code == ENOENT ? 127 : 126);  // As a shell would.
}

}  // namespace fargpu::cli
