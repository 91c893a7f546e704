#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/support/expect.h"
#include "transport/base/local_socket.h"

namespace fargpu::test {
namespace {

Fd watchExit(pid_t pid) { return Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))); }

// A socket, unlike a pipe, can be written to without the risk of SIGPIPE.
std::array<Fd, 2> streamPair() {
  int fds[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0) must<Ok>(Error::fromErrno("make a socket pair"));
  return {Fd(fds[0]), Fd(fds[1])};
}

[[noreturn]] void fail(std::string_view problem, const Outcome& outcome) {
  std::ostringstream text;
  text << problem << outcome;
  throw std::runtime_error(text.str());
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "\nstatus " << outcome.status << "\n-- stdout:\n" << outcome.out << "-- stderr:\n" << outcome.err;
}

Process::Process(const Words& command) {
  std::vector<char*> arguments(command.size() + 1);
  std::transform(command.begin(), command.end(), arguments.begin(),
                 [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  std::array streams = {streamPair(), streamPair(), streamPair()};
  pid_ = ::fork();
  if (pid_ < 0) must<Ok>(Error::fromErrno("fork"));
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = 0; fd < 3; ++fd) ::dup2(streams[fd][1].get(), fd);
    ::execvp(arguments[0], arguments.data());
    ::_exit(127);
  }
  exited_ = watchExit(pid_);
  input_ = std::move(streams[0][0]);
  outputs_ = {Output{std::move(streams[1][0])}, Output{std::move(streams[2][0])}};
}

Process::~Process() {
  if (status_) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::tell(std::string_view text) const { ::send(input_.get(), text.data(), text.size(), MSG_NOSIGNAL); }

void Process::readUntil(const std::function<bool()>& done, std::string_view what) {
  for (const auto deadline = hangDeadline(); !done();) {
    if (status_) fail("a process ended before " + std::string(what), outcome());
    if (Clock::now() > deadline) fail("a process hung before " + std::string(what), outcome());
    std::array<pollfd, 3> watched{
        {{exited_.get(), POLLIN}, {outputs_[0].pipe.get(), POLLIN}, {outputs_[1].pipe.get(), POLLIN}}};
    ::poll(watched.data(), watched.size(), 1000);
    if (int status = 0; ::waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }
    for (Output& output : outputs_) {
      std::array<char, 4096> part;
      ssize_t size = 0;
      while ((size = ::recv(output.pipe.get(), part.data(), part.size(), MSG_DONTWAIT)) > 0) {
        output.text.append(part.data(), size);
      }
      if (size == 0) output.pipe = Fd();
    }
  }
}

std::string Process::awaitLine(std::string_view text) {
  std::string rest;
  const auto findIn = [&](const Output& output) {
    for (std::size_t at = 0, end = 0; (at = output.text.find(text, end)) != std::string::npos;) {
      end = output.text.find('\n', at);
      if (end == std::string::npos) return false;
      if (std::count(awaited_.begin(), awaited_.end(), std::pair(&output, end)) > 0) continue;
      awaited_.emplace_back(&output, end);
      rest = output.text.substr(at + text.size(), end - at - text.size());
      return true;
    }
    return false;
  };
  readUntil([&] { return findIn(outputs_[0]) || findIn(outputs_[1]); }, "it said '" + std::string(text) + "'");
  return rest;
}

Outcome Process::finish() {
  input_ = Fd();
  readUntil([&] { return status_.has_value(); }, "its end");
  return outcome();
}

Outcome Process::stop(int signal) {
  if (!status_) ::kill(pid_, signal);
  return finish();
}

Outcome run(const Words& command) { return Process(command).finish(); }

std::string mustRun(const Words& command) {
  const Outcome outcome = run(command);
  if (outcome.status != 0) fail("a command failed, which ends with " + command.back(), outcome);
  return outcome.out;
}

bool awaitExit(pid_t pid) {
  const Fd exited = watchExit(pid);
  return !exited || awaitFd(exited.get(), POLLIN, hangTime);
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  const std::string ours = "PPid:\t" + std::to_string(::getpid());
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    std::ifstream status(entry.path() / "status");
    for (std::string line; pid != 0 && std::getline(status, line);) {
      if (line == ours) found.push_back(pid);
    }
  }
  return found;
}

}  // namespace fargpu::test
