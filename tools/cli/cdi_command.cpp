#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <set>

#include "tools/cli/commands.h"
#include "tools/cli/gifts.h"
#include "tools/cli/installation.h"
#include "tools/cli/record.h"
#include "transport/base/log.h"
#include "transport/wire/door.h"
#include "vdev/node.h"

namespace fargpu::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kCdiKind = "fargpu.dev/gpu";

// N of "fargpuN", or nothing.
std::string numberOfNode(const fs::path& node) {
  const std::string name = node.filename(), stem = "fargpu";
  const bool numbered = name.starts_with(stem) && name.find_first_not_of("0123456789", stem.size()) == name.npos;
  return numbered ? name.substr(stem.size()) : "";
}

std::vector<std::string> defaultNodes() {
  if (wire::nodePath() != wire::kDefaultNode) return {wire::nodePath()};
  std::set<std::string> nodes;
  for (const auto& entry : fs::directory_iterator("/dev")) {
    if (!numberOfNode(entry.path()).empty()) nodes.insert(entry.path());
  }
  if (nodes.empty()) return {wire::kDefaultNode};
  return {nodes.begin(), nodes.end()};
}

// Whichever node it is, the container sees it where the libraries look. No device number is recorded: it can change.
Result<Gift> giftOfNode(const std::string& name) {
  const std::string path = fs::absolute(name).lexically_normal();
  struct stat file{};
  const bool attached = ::stat(path.c_str(), &file) == 0;
  if (attached && !S_ISCHR(file.st_mode) && (!S_ISREG(file.st_mode) || file.st_size != 0))
    return Error{path + " is not a node; name one that `fargpu attach` presents"};
  if (!attached) {
    log("{} is not attached; run `fargpu attach --mode 0666` before a container starts", path);
  } else if ((file.st_mode & 0006) != 0006) {
    log("{} admits only root and its group; `fargpu attach --mode 0666` admits any user of a container", path);
  }
  const bool device = attached ? S_ISCHR(file.st_mode) : vdev::getsCuse(path);
  return Gift{path, wire::kDefaultNode, device ? Gift::Kind::kDevice : Gift::Kind::kWritable};
}

Json cdiEdits(const std::vector<Gift>& gifts) {
  Json edits;
  for (const auto& [outside, inside, kind] : gifts) {
    if (kind == Gift::Kind::kDevice) {
      edits["deviceNodes"].push_back({{"path", inside}, {"hostPath", outside}, {"permissions", "rw"}});
    } else {
      const Json options = {"bind", "nosuid", kind == Gift::Kind::kReadOnly ? "ro" : "rw"};
      edits["mounts"].push_back({{"hostPath", outside}, {"containerPath", inside}, {"options", options}});
    }
  }
  return edits;
}

// They are meant for $(...), where the shell splits at spaces and honours no quotes.
Status printDockerFlags(const std::vector<Gift>& gifts) {
  std::string flags;
  for (const auto& [outside, inside, kind] : gifts) {
    if (outside.string().find_first_of(" \t\n,:\"*?[") != std::string::npos)
      return Error{fmt::format("Docker's flags cannot name '{}'; move it to a plainer path", outside.string())};
    // Unlike --volume, --mount makes no folder in place of a node that is not there.
    flags += kind == Gift::Kind::kDevice ? fmt::format(" --device={}:{}:rw", outside.string(), inside.string())
                                         : fmt::format(" --mount=type=bind,src={},dst={}{}", outside.string(),
                                                       inside.string(), kind == Gift::Kind::kReadOnly ? ",ro" : "");
  }
  fmt::print("{}\n", flags.substr(1));
  return Ok{};
}

Status saveSpec(const fs::path& path, const std::string& text) {
  std::error_code reportedByWriting;
  fs::create_directories(path.parent_path(), reportedByWriting);
  if (fs::exists(path, reportedByWriting) && !fs::is_regular_file(path))
    return Error{path.string() + " is not a file; name one with --output, or - for standard output"};
  const Result<Fd> file = writePrivate(path, text, IfExists::kReplace);
  if (!file) return Error{file.error().message + "; run this as root, or choose another --output"};
  if (::fchmod(file->get(), 0644) != 0) return Error::fromErrno("set the mode of " + path.string());
  log("wrote {}; give a container --device {}=all", path.string(), kCdiKind);
  return Ok{};
}

}  // namespace

Status cdi(const CdiOptions& options) {
  const std::vector<std::string> nodes = options.nodes.empty() ? defaultNodes() : options.nodes;
  FARGPU_LET(gifts, commonGifts());
  if (options.docker) {
    if (options.nodes.size() > 1) return Error{"a container has one node; give --node once"};
    FARGPU_LET(node, giftOfNode(nodes[0]));
    gifts.push_back(node);
    return printDockerFlags(gifts);
  }

  Json devices;
  std::set<std::string> names = {"all"};
  for (const fs::path path : nodes) {
    FARGPU_LET(node, giftOfNode(path));
    const std::string name = numberOfNode(path).empty() ? path.filename().string() : numberOfNode(path);
    const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
    if (name.empty() || !std::ranges::all_of(name, allowed) || !names.insert(name).second)
      return Error{fmt::format("'{}' cannot be a device's name; give each node a plain name of its own", name)};
    if (devices.empty()) devices.push_back({{"name", "all"}, {"containerEdits", cdiEdits({node})}});
    devices.push_back({{"name", name}, {"containerEdits", cdiEdits({node})}});
  }
  Json edits = cdiEdits(gifts);
  const fs::path hook = libraryFolder("fargpu-container") / "fargpu-cdi-hook";
  edits["hooks"].push_back({{"hookName", "createContainer"}, {"path", hook}, {"args", {hook}}});
  const Json spec = {{"cdiVersion", "0.5.0"}, {"kind", kCdiKind}, {"devices", devices}, {"containerEdits", edits}};
  if (options.output != "-") return saveSpec(fs::absolute(options.output), spec.dump(2) + "\n");
  fmt::print("{}\n", spec.dump(2));
  return Ok{};
}

}  // namespace fargpu::cli
