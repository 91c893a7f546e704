#include "transport/link/tcp.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "transport/base/text.h"

namespace fargpu {
namespace {

void setOption(int socket, int level, int name, long value) {
  const int narrow = static_cast<int>(value);
  ::setsockopt(socket, level, name, &narrow, sizeof narrow);
}

// Tries `attach` on each address that the name has.
template <typename Attach>
Result<Fd> openTcp(const Address& address, std::string_view action, Attach attach) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return Error{fmt::format("cannot look up '{}': {}", address.host, ::gai_strerror(code)), Error::kUnknownHost};
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  int code = 0;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Fd socket(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket && attach(socket.get(), *each)) return socket;
    code = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  return Error::fromCode(fmt::format("{} {}", action, address.text()), code);
}

Address describe(int socket, decltype(&::getsockname) query) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  if (query(socket, address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return {"unknown", 0};
  }
  return {host.data(), ntohs(reinterpret_cast<sockaddr_in*>(address)->sin_port)};  // IPv6 has it at the same place.
}

}  // namespace

Result<Address> Address::parse(std::string_view text) {
  const Error problem{fmt::format("'{}' is not an address; write HOST:PORT, such as gpu-box:{}", text, kDefaultPort)};
  text = trim(text);
  Address address;
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && colon > 0 && (text.find(':') == colon || text[colon - 1] == ']')) {
    const char* end = text.data() + text.size();
    const auto [rest, code] = std::from_chars(text.data() + colon + 1, end, address.port);
    if (code != std::errc{} || rest != end) return problem;
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || (c != 0 && std::strchr(".-_:%", c)); };
  if (text.empty() || !std::all_of(text.begin(), text.end(), allowed) ||
      std::count(text.begin(), text.end(), ':') == 1 ||
      text.find_first_not_of("0123456789") == std::string_view::npos) {
    return problem;
  }
  address.host = text;
  return address;
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Result<Fd> listenTcp(const Address& address) {
  return openTcp(address, "listen on", [](int socket, const addrinfo& where) {
    setOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    return ::bind(socket, where.ai_addr, where.ai_addrlen) == 0 && ::listen(socket, SOMAXCONN) == 0;
  });
}

Result<Fd> connectTcp(const Address& address, Clock::time_point deadline) {
  return openTcp(address, "connect to", [&](int socket, const addrinfo& where) {
    auto left = std::chrono::duration_cast<std::chrono::microseconds>(deadline - Clock::now()).count();
    left = std::max<decltype(left)>(where.ai_next != nullptr ? left / 2 : left, 1000);
    const timeval limit{left / 1'000'000, left % 1'000'000}, none{};
    ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (::connect(socket, where.ai_addr, where.ai_addrlen) != 0) return false;
    ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &none, sizeof none);
    tuneTcp(socket);
    return true;
  });
}

void tuneTcp(int socket) { setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

void stopPacing(int socket) {
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  ::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  if (std::string_view(name.data()).starts_with("bbr")) ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

void abortTcp(int socket) {
  const linger atOnce{.l_onoff = 1};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &atOnce, sizeof atOnce);
}

Address localAddress(int socket) { return describe(socket, ::getsockname); }
Address peerAddress(int socket) { return describe(socket, ::getpeername); }

}  // namespace fargpu
