// Under `fargpu run`: runs a program, and keeps what passed through its rings.
//
//   fuzz_record STEM PROGRAM [ARGUMENT...]     writes STEM.requests and STEM.notices, unless a ring has wrapped

#include <fcntl.h>
#include <sys/wait.h>

#include "tests/fuzz/recording.h"
#include "transport/wire/door.h"

namespace fargpu::fuzz {
namespace {

void save(const std::string& path, const Ring& control, const Ring& bulk) {
  const auto contents = [](const Ring& ring) {
    return std::string_view(reinterpret_cast<char*>(ring.at(0)), ring.written());
  };
  if (control.written() > control.capacity() || bulk.written() > bulk.capacity()) return;
  std::ofstream(path) << Recording{contents(control), contents(bulk)}.text();
}

Status record(const std::string& stem, char** command) {
  FARGPU_LET(entry, wire::knock(wire::nodePath(), wire::Knock::Purpose::kSession));
  FARGPU_LET(channel, Channel::map(entry.fds.at(0).get()));
  FARGPU_LET(door, doorTo({entry.fds.at(0).get(), entry.fds.at(1).get(), entry.fds.at(2).get()}));
  const pid_t program = ::fork();
  if (program == 0) {
    ::fcntl(door[1].get(), F_SETFD, 0);
    ::execv(command[0], command);
    ::_exit(1);
  }
  int status = 1;
  if (::waitpid(program, &status, 0) < 0 || status != 0) return Error{"the program failed"};
  save(stem + ".requests", channel.outgoing(kControlLane), channel.outgoing(kBulkLane));
  save(stem + ".notices", channel.incoming(kControlLane), channel.incoming(kBulkLane));
  return Ok{};
}

}  // namespace
}  // namespace fargpu::fuzz

int main(int count, char** arguments) try {
  const fargpu::Status done =
      count > 2 ? fargpu::fuzz::record(arguments[1], arguments + 2) : fargpu::Error{"no program"};
  if (!done) std::fprintf(stderr, "fuzz_record: %s\n", done.error().message.c_str());
  return done ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
