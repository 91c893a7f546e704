#include "tools/cli/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "tools/cli/installation.h"
#include "transport/base/local_socket.h"

namespace fargpu::cli {

std::vector<char*> argumentsOf(const std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

Result<std::string> outputOf(const std::vector<std::string>& command, std::chrono::seconds limit) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return Error::fromErrno("make a pipe");
  Fd reading(ends[0]), writing(ends[1]);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) ::posix_spawn_file_actions_adddup2(&actions, writing.get(), fd);
  pid_t pid = 0;
  const int code = ::posix_spawnp(&pid, command[0].c_str(), &actions, nullptr, argumentsOf(command).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0) return Error::fromCode("run " + command[0], code);
  writing = Fd();

  std::string output;
  std::array<char, 4096> part{};
  for (const auto deadline = Clock::now() + limit;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0 || !awaitFd(reading.get(), POLLIN, left)) {
      ::kill(pid, SIGKILL);
      output += fmt::format("{} did not finish in {} s", command[0], limit.count());
      break;
    }
    const ssize_t size = ::read(reading.get(), part.data(), part.size());
    if (size <= 0) break;
    output.append(part.data(), size);
  }
  int status = 0;
  ::waitpid(pid, &status, 0);
  if (status == 0) return output;
  return Error{output.empty() ? command[0] + " failed" : std::string(trim(output))};
}

Result<std::string> runCubench(const std::string& groups) {
  return outputOf({libraryFolder("fargpu-bench") / "cubench", groups}, std::chrono::minutes(5));
}

}  // namespace fargpu::cli
