#include "tools/cli/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "tools/cli/installation.h"
#include "transport/base/local_socket.h"
#include "transport/base/spawn.h"

namespace fargpu::cli {

Result<std::string> outputOf(const std::vector<std::string>& command, std::chrono::seconds limit) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return Error::fromErrno("make a pipe");
  Fd reading(ends[0]), writing(ends[1]);
  FARGPU_LET(pid, spawn({command[0], command, {Child::kInherited, writing.get(), writing.get()}}, "run " + command[0]));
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
