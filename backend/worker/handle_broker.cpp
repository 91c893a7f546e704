#include "backend/worker/handle_broker.h"

#include <fmt/ranges.h>
#include <openssl/rand.h>
#include <sys/socket.h>

#include <thread>

namespace fargpu::worker {
namespace {

constexpr std::chrono::seconds kBrokerPatience{1};

// Abstract, so that it needs no folder and goes with its process.
std::string socketOf(const HandleBroker::Random& name) {
  return '\0' + fmt::format("fargpu-handles-{:02x}", fmt::join(name, ""));
}

Status randomize(HandleBroker::Random& bytes) {
  if (::RAND_bytes(bytes.data(), sizeof bytes) != 1) return Error{"no random bytes could be had"};
  return Ok{};
}

}  // namespace

Result<std::shared_ptr<HandleBroker::Offer>> HandleBroker::offer(Fd descriptor) {
  const std::lock_guard lock(mutex_);
  if (!socket_) {
    FARGPU_TRY(randomize(name_));
    FARGPU_LET(socket, listenLocal(socketOf(name_)));
    socket_ = std::move(socket);
    std::thread([this] { serve(); }).detach();
  }
  auto made = std::make_shared<Offer>(Offer{{name_}, std::move(descriptor)});
  FARGPU_TRY(randomize(made->token.secret));
  std::erase_if(offers_, [](const auto& each) { return each.second.expired(); });
  offers_[made->token.secret] = made;
  return made;
}

void HandleBroker::serve() {
  for (;;) {
    const Fd caller(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!caller) std::this_thread::sleep_for(kBrokerPatience);  // Descriptors have run out.
    Random secret{};
    if (!caller || !receivePacket(caller.get(), mutableBytesOf(secret), kBrokerPatience)) continue;
    const std::lock_guard lock(mutex_);
    const auto found = offers_.find(secret);
    if (const auto offer = found != offers_.end() ? found->second.lock() : nullptr)
      std::ignore = sendPacket(caller.get(), bytesOf(secret), std::array{offer->descriptor.get()});
  }
}

Result<Fd> HandleBroker::fetch(const Token& token) {
  FARGPU_LET(socket, connectLocal(socketOf(token.worker)));
  FARGPU_TRY(sendPacket(socket.get(), bytesOf(token.secret)));
  Random echo{};
  FARGPU_LET(descriptors, receivePacket(socket.get(), mutableBytesOf(echo), 10 * kBrokerPatience));
  if (descriptors.size() != 1) return Error{"no descriptor came"};
  return std::move(descriptors.front());
}

}  // namespace fargpu::worker
