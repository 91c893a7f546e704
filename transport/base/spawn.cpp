#include "transport/base/spawn.h"

#include <fcntl.h>
#include <spawn.h>

#include "transport/base/fd.h"

namespace fargpu {

std::vector<char*> argumentsOf(const std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

Result<pid_t> spawn(const Child& child, std::string_view action) {
  const int count = static_cast<int>(child.fds.size());
  std::vector<char*> arguments = argumentsOf(child.words), variables;
  if (child.variables) variables = argumentsOf(*child.variables);
  std::vector<Fd> outOfTheWay(count);  // So that placing one overwrites no other.

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int code = 0;
  for (int i = 0; i < count && code == 0; ++i) {
    if (child.fds[i] == Child::kNullDevice) {
      code = ::posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
    } else if (child.fds[i] != Child::kInherited) {
      outOfTheWay[i] = Fd(::fcntl(child.fds[i], F_DUPFD_CLOEXEC, count));
      code = outOfTheWay[i] ? ::posix_spawn_file_actions_adddup2(&actions, outOfTheWay[i].get(), i) : errno;
    }
  }
  if (code == 0) code = ::posix_spawn_file_actions_addclosefrom_np(&actions, count);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  if (child.unblocksSignals) ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  if (code == 0) {
    code = ::posix_spawnp(&pid, child.program.c_str(), &actions, &attributes, arguments.data(),
                          child.variables ? variables.data() : environ);
  }
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (code != 0) return Error::fromCode(action, code);
  return pid;
}

}  // namespace fargpu
