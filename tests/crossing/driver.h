#pragma once

#include <sys/socket.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "transport/wire/cuda_api.h"

// The recording driver knows no function's meaning. It reports each call to the test, over a loopback connection, and
// stays in that call while the test reads and writes the worker's memory, until it is told what to return.
namespace fargpu::test::crossing {

inline constexpr const char* kPortVariable = "FARGPU_TEST_RECORDER_PORT";

enum class Step : std::uint64_t {
  kCall,       // From the driver. The thread; bytes: the name, a NUL, then each argument.
  kAnswer,     // From the driver, to each of the next four.
  kRead,       // An address and a size.
  kPlace,      // A size; bytes: its first contents. The memory is never freed.
  kMakeFile,   // Bytes: its contents. Answers with the descriptor.
  kReadFile,   // A descriptor.
  kWriteFile,  // The address of a path; bytes: the contents.
  kWrite,      // An address; bytes.
  kInvoke,     // A function and four arguments. It runs on a thread of its own, as a driver's callbacks do.
  kReturn,     // The result.
};

struct Message {
  Step step;
  std::array<std::uint64_t, 5> words{};
  std::string bytes;
};

struct MessageHeader {
  Step step;
  std::array<std::uint64_t, 5> words;
  std::size_t size;
};

// A failure shows at the next receive.
inline void sendMessage(int socket, const Message& message) {
  const MessageHeader header{message.step, message.words, message.bytes.size()};
  const std::string whole = std::string(reinterpret_cast<const char*>(&header), sizeof header) + message.bytes;
  ::send(socket, whole.data(), whole.size(), MSG_NOSIGNAL);
}

inline std::optional<Message> receiveMessage(int socket) {
  const auto fill = [&](void* place, std::size_t size) {
    return size == 0 || ::recv(socket, place, size, MSG_WAITALL) == static_cast<ssize_t>(size);
  };
  MessageHeader header{};
  if (!fill(&header, sizeof header)) return std::nullopt;
  Message message{header.step, header.words, std::string(header.size, '\0')};
  return fill(message.bytes.data(), header.size) ? std::optional(std::move(message)) : std::nullopt;
}

// The whole of each of the driver's functions.
CUresult record(std::string_view name, std::initializer_list<std::string_view> arguments);

}  // namespace fargpu::test::crossing
