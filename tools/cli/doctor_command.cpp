#include <dlfcn.h>
#include <fmt/ranges.h>

#include "backend/listener/link_probe.h"
#include "tools/cli/activity.h"
#include "tools/cli/child.h"
#include "tools/cli/commands.h"
#include "tools/cli/findings.h"
#include "tools/cli/installation.h"
#include "tools/cli/words.h"
#include "tools/cli/wsl.h"
#include "transport/auth/lane.h"
#include "transport/rdma/rdma.h"
#include "transport/wire/door.h"

namespace fargpu::cli {
namespace {

// Importing PyTorch would take many seconds, so this reads only its version file.
constexpr const char* kPythonProbe = R"(
import sys
sys.path = [folder for folder in sys.path if folder]
import ctypes, importlib.util, os, runpy
torch = importlib.util.find_spec("torch")
if torch and torch.origin:
    version = runpy.run_path(os.path.join(os.path.dirname(torch.origin), "version.py"))
    print("torch", version["__version__"], version.get("cuda"))
if not hasattr(ctypes.CDLL("libcuda.so.1"), "fargpuIsShim"):
    print("shadow", next(line.split(None, 5)[5] for line in open("/proc/self/maps") if "/libcuda.so" in line))
)";

std::string cudaText(std::uint32_t version) { return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10); }

// The file of the CUDA driver that `library` leads to, unless that is ours.
std::optional<std::string> foreignDriverIn(void* library) {
  Dl_info found{};
  void* entry = ::dlsym(library, "cuInit");
  if (entry == nullptr || ::dlsym(library, "fargpuIsShim") != nullptr || ::dladdr(entry, &found) == 0)
    return std::nullopt;
  return found.dli_fname;
}

// Goes down the chain from a program to its GPU, and passes over what an earlier fault makes pointless.
class Doctor {
 public:
  Doctor(const DoctorOptions& options, Home home) : options_(options), home_(std::move(home)) {}

  unsigned examine() {
    for (const Error& error : options_.settingsFaults) findings_.fault("settings", error, "mend or delete that file");
    const Result<std::optional<Serving>> serving = home_.serving();
    if (!serving) findings_.fault("settings", serving.error(), "delete that file, and start `fargpu serve` again");
    const bool isHost = (serving && *serving) || !home_.grantNames().empty();
    if (isHost) examineHost(serving ? *serving : std::nullopt);

    const Result<std::optional<Pairing>> pairing = home_.pairing(options_.host);
    const std::string node = wire::nodePath();
    const bool hasNode =
        node != "none" && (node != wire::kDefaultNode || (!options_.host && std::filesystem::exists(node)));
    if (!pairing) {
      findings_.fault("pairing", pairing.error(), "run `fargpu pair INVITE` again");
    } else if (*pairing || hasNode) {
      examineClient(*pairing, hasNode);
    } else if (!isHost) {
      findings_.fault("pairing",
                      fmt::format("no host is paired in {}, and nothing is served from there", home_.folder().string()),
                      "on the GPU host run `fargpu serve` and `fargpu invite NAME`; here, `fargpu pair INVITE`");
    }
    return findings_.faults();
  }

 private:
  void examineHost(const std::optional<Serving>& serving) {
    const std::string driver = serving ? serving->driver : "nvidia";
    // Afresh, as each session's worker loads it: after an upgrade it may fail where it did not at start-up.
    if (const Result<listener::Settings> settings = settingsForDriver(locateDriver(driver))) {
      Findings::ok("driver", fmt::format("{}, for {}, with {}", settings->driver, cudaText(settings->gpus.cudaVersion),
                                         countText(settings->gpus.count, "GPU")));
    } else {
      findings_.fault("driver", fmt::format("cannot use the driver '{}': {}", driver, settings.error().message),
                      driverRemedy());
    }
    for (const std::string& name : home_.grantNames()) {
      if (const auto grant = home_.grant(name); !grant)
        findings_.fault("invites", grant.error(), "revoke the invite and make it again");
    }
    if (!serving || !serving->running) {
      // A machine that has a host of its own may only have served once.
      const std::string cause = "`fargpu serve` is not running", remedy = "start it, as this user";
      home_.hostNames().empty() ? findings_.fault("serving", cause, remedy) : Findings::warn("serving", cause, remedy);
    } else if (const std::string& host = serving->address.host;
               host.starts_with("127.") || host == "::1" || host == "localhost") {
      Findings::warn("serving", fmt::format("on {}, which no other machine can reach", serving->address.text()),
                     "serve with --listen 0.0.0.0:7447");
    } else {
      Findings::ok("serving", fmt::format("on {}, over {}", serving->address.text(), serving->carrier));
    }
    if (const auto steps = stepsPastWslNat(outward(serving ? serving->address : Address{"0.0.0.0"}))) {
      Findings::warn("network",
                     "this is WSL2 behind its NAT: other machines reach it only if Windows forwards the port", *steps);
    }
  }

  void examineClient(const std::optional<Pairing>& pairing, bool hasNode) {
    const unsigned before = findings_.faults();
    const bool librariesWork = checkLibraries();
    if (hasNode) checkNode(pairing && wire::nodePath() == wire::kDefaultNode);
    const std::optional<Admission> admission = pairing ? checkHost(*pairing) : std::nullopt;
    if (pairing && admission) checkTransport(*pairing);
    preferOurLibraries();
    if (findings_.faults() == before && checkRelay()) checkKernel();
    if (librariesWork) checkPython(admission ? admission->cudaVersion : 0);
    if (pairing && admission) checkLink(*pairing);
  }

  bool checkLibraries() {
    const std::filesystem::path folder = libraryFolder("fargpu");
    for (const char* name : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
      if (::access((folder / name).c_str(), R_OK) == 0) continue;
      findings_.fault("libraries", Error::fromErrno("read " + (folder / name).string()).message,
                      "install fargpu again; its bin and lib folders must stay side by side");
      return false;
    }
    if (const auto preloaded = foreignDriverIn(RTLD_DEFAULT)) {
      findings_.fault("libraries", *preloaded + " is preloaded, and shadows fargpu's libcuda.so.1",
                      "take it out of LD_PRELOAD or /etc/ld.so.preload");
      return false;
    }
    void* usual = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (const auto local = usual != nullptr ? foreignDriverIn(usual) : std::nullopt) {
      Findings::warn("libraries",
                     *local + " shadows fargpu's libcuda.so.1 in programs that `fargpu run` does not start",
                     fmt::format("use `fargpu run`, or put {} first in LD_LIBRARY_PATH", folder.string()));
    } else {
      Findings::ok("libraries", folder.string());
    }
    return true;
  }

  void checkNode(bool dispensable) {
    const auto entry = wire::knock(wire::nodePath(), wire::Knock::Purpose::kDescribe);
    if (entry) return Findings::ok("node", wire::nodePath() + ": " + entry->text);
    if (dispensable) return Findings::warn("node", entry.error().message, "`fargpu run` does without it");
    findings_.fault("node", entry.error(), "restart `fargpu attach`, from this release");
  }

  std::optional<Admission> checkHost(const Pairing& pairing) {
    const Address& address = pairing.invite.address;
    if (const Result<Fd> socket = connectTcp(address, Clock::now() + kSetUpTime / 2); !socket) {
      findings_.fault("reach", socket.error().message, remedyForReach(address, socket.error()));
      return std::nullopt;
    }
    Findings::ok("reach", address.text());
    const Result<Admission> admission = applyTo(pairing, false);
    if (!admission) {
      const bool versions = admission.error().message.find("of the protocol") != std::string::npos;
      findings_.fault(versions ? "versions" : "identity", admission.error(), "see the log of `fargpu serve`");
      return std::nullopt;
    }
    Findings::ok("identity", fmt::format("the host's key is the invite's, and it admits {}, {}", pairing.invite.name,
                                         pairing.cleartext ? "in cleartext" : "over TLS 1.3"));
    Findings::ok("versions", fmt::format("fargpu {} here and {} there", FARGPU_VERSION, admission->release));
    Findings::ok("driver", "the host's is for " + cudaText(admission->cudaVersion));
    Findings::ok("gpus", fmt::format("{}{}", fmt::join(admission->gpus, ", "),
                                     admission->memory != 0 ? "; at most " + sizeText(admission->memory) : ""));
    return *admission;
  }

  static std::string remedyForReach(const Address& address, const Error& error) {
    if (error.code == Error::kUnknownHost)
      return "get an invite made with --address, and an address or name that this machine knows";
    if (error.code == ECONNREFUSED) {
      return fmt::format(
          "nothing listens on port {} there: start `fargpu serve`, or get an invite with the port that it uses",
          address.port);
    }
    return fmt::format(
        "check that the host is awake, and that its firewall lets in TCP port {}.\n"
        "If it is a Windows PC, `fargpu doctor` there prints the step that gets past WSL2's NAT",
        address.port);
  }

  void checkTransport(const Pairing& pairing) {
    const Result<std::string> whyNot = whyNotRdma(pairing);
    if (!whyNot) return findings_.fault("rdma", whyNot.error(), "see the log of `fargpu serve`");
    if (whyNot->empty()) return Findings::ok("rdma", "sessions go by RDMA");
    if (pairing.transport == Transport::kTcp || !rdma::hasDevice())
      return Findings::ok("rdma", "sessions go by TCP, since " + *whyNot);
    Findings::warn("rdma", "sessions go by TCP, since " + *whyNot, "see docs/rdma.md, or pair with --transport tcp");
  }

  bool checkRelay() {
    const auto provided = provideNode(options_.host);
    if (provided) {
      Findings::ok("relay", describeCarrier());
    } else {
      findings_.fault("relay", provided.error(), "check this user's limits on processes and files");
    }
    return static_cast<bool>(provided);
  }

  void checkKernel() {
    const Result<std::string> ran = runCubench("startup");
    if (ran) return Findings::ok("kernel", "a kernel ran on the first GPU, and its result is right");
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && ran.error().message.find("CUDA_ERROR_NO_DEVICE") != std::string::npos) {
      return findings_.fault("kernel", fmt::format("CUDA_VISIBLE_DEVICES is '{}', and no GPU is left", visible),
                             "unset it, or count the invite's GPUs from 0");
    }
    findings_.fault("kernel", ran.error(), "see the log of `fargpu serve`, and run `fargpu doctor` on the host");
  }

  void checkPython(std::uint32_t driverVersion) {
    const std::string python = options_.python.value_or("python3");
    if (!options_.python && findProgram(python) == python) return;
    const Result<std::string> output = outputOf({python, "-c", kPythonProbe}, std::chrono::seconds(30));
    if (!output) return Findings::warn("python", output.error().message, "name the Python that you use, with --python");
    std::istringstream lines(*output);
    for (std::string line; std::getline(lines, line);) {
      std::string key, version, cuda;
      std::istringstream(line) >> key >> version >> cuda;
      if (key == "torch") checkTorch(version, cuda, driverVersion);
      if (key != "shadow") continue;
      findings_.fault(
          "python",
          fmt::format("{} loads {}, which shadows fargpu's libcuda.so.1", python, trim(line.substr(key.size()))),
          "remove that library from its environment; it usually comes from a cuda-compat package or a stubs folder");
    }
  }

  void checkTorch(const std::string& version, const std::string& cuda, std::uint32_t driverVersion) {
    if (cuda == "None") {
      return findings_.fault("pytorch",
                             fmt::format("PyTorch {} is built without CUDA, so it will use only the CPU", version),
                             "install a CUDA build of torch, though this machine has no GPU");
    }
    const std::string built = fmt::format("PyTorch {} is built for CUDA {}", version, cuda);
    if (driverVersion != 0 && std::strtoul(cuda.c_str(), nullptr, 10) > driverVersion / 1000) {
      return findings_.fault(
          "pytorch", fmt::format("{}, and the host's driver for {}", built, cudaText(driverVersion)),
          fmt::format("upgrade the host's driver, or install a build for CUDA {}", driverVersion / 1000));
    }
    Findings::ok("pytorch", built);
  }

  void checkLink(const Pairing& pairing) {
    using Seconds = std::chrono::duration<double>;
    const Result<listener::LinkFloor> link = listener::measureLink(pairing, std::chrono::milliseconds(600));
    if (!link) return findings_.fault("link", link.error(), "try again, and see the log of `fargpu serve`");
    Findings::ok("link",
                 fmt::format("a round trip of {}, {} up, {} down, by TCP\n"
                             "8 GB of weights: about {}\n"
                             "1,000 waits for the GPU, as for 1,000 steps or tokens: about {} more than locally",
                             timeText(link->roundTrip), rateText(link->upload), rateText(link->download),
                             timeText(Seconds(8e9 / link->upload)), timeText(1000 * link->roundTrip)));
  }

  const DoctorOptions& options_;
  const Home home_;
  Findings findings_;
};

}  // namespace

Status doctor(const DoctorOptions& options) {
  FARGPU_LET(home, Home::locate());
  const unsigned faults = Doctor(options, home).examine();
  if (faults != 0) return Error{"found " + countText(faults, "fault")};
  return Ok{};
}

}  // namespace fargpu::cli
