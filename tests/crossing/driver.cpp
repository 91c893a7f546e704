#include "tests/crossing/driver.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <mutex>
#include <thread>

namespace fargpu::test::crossing {
namespace {

int connectToTest() {
  const char* port = std::getenv(kPortVariable);
  if (port == nullptr) return -1;
  const sockaddr_in address{AF_INET, htons(std::atoi(port)), {htonl(INADDR_LOOPBACK)}};
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return ::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? socket : -1;
}

void obey(int socket, const Message& order) {
  const auto& [words, bytes] = std::tie(order.words, order.bytes);
  char* const address = reinterpret_cast<char*>(words[0]);
  Message answer{Step::kAnswer};
  switch (order.step) {
    case Step::kRead:
      answer.bytes.assign(address, words[1]);
      break;
    case Step::kPlace: {
      auto* place = static_cast<char*>(std::calloc(words[0], 1));
      bytes.copy(place, words[0]);
      answer.words[0] = reinterpret_cast<std::uint64_t>(place);
      break;
    }
    case Step::kMakeFile: {
      const int file = ::memfd_create("recorded", MFD_CLOEXEC);
      answer.words[0] = ::write(file, bytes.data(), bytes.size()) < 0 ? -1 : file;
      break;
    }
    case Step::kReadFile:
      answer.bytes.resize(4096);
      answer.bytes.resize(std::max<ssize_t>(::pread(static_cast<int>(words[0]), answer.bytes.data(), 4096, 0), 0));
      break;
    case Step::kWriteFile:
      std::ofstream(address) << bytes;
      return;
    case Step::kWrite:
      bytes.copy(address, bytes.size());
      return;
    case Step::kInvoke: {
      using Callback = void (*)(std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t);
      std::thread(reinterpret_cast<Callback>(words[0]), words[1], words[2], words[3], words[4]).detach();
      return;
    }
    default:
      return;
  }
  sendMessage(socket, answer);
}

}  // namespace

CUresult record(std::string_view name, std::initializer_list<std::string_view> arguments) {
  static std::mutex mutex;  // Guards the connection.
  static const int socket = connectToTest();
  Message call{Step::kCall, {static_cast<std::uint64_t>(::gettid())}, std::string(name) + '\0'};
  for (const std::string_view each : arguments) call.bytes += each;

  const std::lock_guard lock(mutex);
  sendMessage(socket, call);
  while (const std::optional<Message> order = receiveMessage(socket)) {
    if (order->step == Step::kReturn) return static_cast<CUresult>(order->words[0]);
    obey(socket, *order);
  }
  return CUDA_ERROR_NO_DEVICE;
}

}  // namespace fargpu::test::crossing
