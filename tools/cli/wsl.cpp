#include "tools/cli/wsl.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "transport/base/text.h"

namespace fargpu::cli {
namespace {

std::filesystem::path systemFile(const char* path) {
  const char* root = std::getenv("FARGPU_SYSROOT");
  return std::string(root != nullptr ? root : "") + path;
}

bool inWsl2() {
  std::string release;
  std::getline(std::ifstream(systemFile("/proc/sys/kernel/osrelease")), release);
  return lowercase(release).find("microsoft-standard") != std::string::npos;
}

}  // namespace

std::string locateDriver(const std::string& driver) {
  const std::filesystem::path library = systemFile("/usr/lib/wsl/lib/libcuda.so.1");
  return driver == "nvidia" && ::access(library.c_str(), R_OK) == 0 ? library.string() : driver;
}

std::string driverRemedy() {
  return fmt::format("Install NVIDIA's driver{}, or run kernels on the CPU with --driver soft",
                     inWsl2() ? " in Windows (not in WSL)" : "");
}

std::optional<std::string> stepsPastWslNat(const Address& inside) {
  // The modes that share Windows's addresses have this interface.
  if (!inWsl2() || ::access(systemFile("/sys/class/net/loopback0").c_str(), F_OK) == 0) return std::nullopt;
  return fmt::format(
      "in an administrator's PowerShell, run the first of these whenever WSL has restarted, and the second once:\n"
      "  netsh interface portproxy add v4tov4 listenaddress=0.0.0.0 listenport={1} connectaddress={0} connectport={1}\n"
      "  New-NetFirewallRule -DisplayName fargpu -Direction Inbound -Protocol TCP -LocalPort {1} -Action Allow\n"
      "then make invites with --address WINDOWS-ADDRESS:{1}",
      inside.host, inside.port);
}

}  // namespace fargpu::cli
