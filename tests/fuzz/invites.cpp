// Invites, the values that people type, and the records in fargpu's folder. The first byte says which it is.

#include <sys/mman.h>

#include "tests/fuzz/target.h"
#include "tools/cli/home.h"
#include "transport/base/text.h"

namespace fargpu::fuzz {
namespace {

// A folder in which every record is the same file.
class Records {
 public:
  Records() : file_(::memfd_create("record", MFD_CLOEXEC)) {
    std::string folder = std::filesystem::temp_directory_path() / "fargpu-fuzz-XXXXXX";
    insist(::mkdtemp(folder.data()) != nullptr, "a folder can be made");
    folder_ = folder;
    std::filesystem::create_directory(folder_ / "invites");
    for (const char* name : {"invites/alice.toml", "pairing.toml", "serving.toml"}) {
      std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(file_.get()), folder_ / name);
    }
    ::setenv("FARGPU_HOME", folder.c_str(), 1);
  }
  Records(const Records&) = delete;
  ~Records() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  cli::Home holding(std::string_view text) const {
    insist(::ftruncate(file_.get(), 0) == 0 && ::pwrite(file_.get(), text.data(), text.size(), 0) == std::ssize(text),
           "a record can be written");
    return *cli::Home::locate();
  }

 private:
  Fd file_;
  std::filesystem::path folder_;
};

// What `pair` accepts it stores as text, and must be able to read again.
bool readsBack(const Invite& invite) {
  const Result<Invite> again = Invite::parse(invite.text());
  insist(again && again->text() == invite.text(), "an invite reads back as it was written");
  return true;
}

}  // namespace

bool feed(std::string_view input) {
  static const Records records;
  switch (take<char>(input)) {
    case 'i': {
      const Result<Invite> invite = Invite::parse(input);
      return invite && readsBack(*invite);
    }
    case 'v':
      return parseSize(input) || parseDuration(input) || Address::parse(input) || splitList(input).size() > 1;
    case 'g':
      return static_cast<bool>(records.holding(input).grant("alice"));
    case 'p': {
      const auto pairing = records.holding(input).pairing();
      return pairing && readsBack(pairing->value().invite);  // NOLINT(bugprone-unchecked-optional-access)
    }
    case 's':
      return static_cast<bool>(records.holding(input).serving());
    default:
      return false;
  }
}

std::vector<std::string> seeds() {
  const std::filesystem::path stored = TESTS_FOLDER "/system/fixtures/format-1";
  std::vector<std::string> inputs = {"v1.5 GiB",
                                     "v12 hours",
                                     "v0, GPU-12",
                                     "v[::1]:7447",
                                     "g" + contentsOf(stored / "host/invites/alice.toml"),
                                     "p" + contentsOf(stored / "client/pairing.toml"),
                                     "sformat = 1\naddress = \"[::]:1\" # Any.\ndriver = '''soft'''\ncarrier = ''\n"};
  for (const char* host : {"127.0.0.1", "::1", "gpu.example"}) {
    inputs.push_back("iUse this:\n> \"" + Invite{.name = "alice", .address = {host, 7447}}.text() + "\".");
  }
  return inputs;
}

}  // namespace fargpu::fuzz
