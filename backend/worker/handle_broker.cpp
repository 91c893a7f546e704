#include "backend/worker/handle_broker.h"

#include <sys/socket.h>

#include <thread>

#include "transport/auth/hmac.h"
#include "transport/base/text.h"

namespace fargpu::worker {
namespace {

constexpr std::chrono::seconds kBrokerPatience{1};

}  // namespace

// Abstract, so that it needs no folder and goes with its process.
std::string HandleBroker::socketOf(const Random& worker) const {
  return '\0' + ("fargpu-handles-" + toHex(hmacSha256(key_, worker)));
}

Result<std::shared_ptr<HandleBroker::Offer>> HandleBroker::offer(const Terms& terms, Fd descriptor) {
  const std::lock_guard lock(mutex_);
  if (!socket_) {
    fillRandom(name_);
    FARGPU_LET(socket, listenLocal(socketOf(name_)));
    socket_ = std::move(socket);
    std::thread([this] { serve(); }).detach();
  }
  auto made = std::make_shared<Offer>(Offer{{name_}, terms, std::move(descriptor)});
  fillRandom(made->token.secret);
  if (offers_.size() >= pruneAt_) {
    std::erase_if(offers_, [](const auto& each) { return each.second.expired(); });
    pruneAt_ = 2 * offers_.size() + 64;
  }
  offers_[hmacSha256(key_, bytesOf(made->token))] = made;
  return made;
}

void HandleBroker::serve() {
  for (;;) {
    const Fd caller(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!caller) std::this_thread::sleep_for(kBrokerPatience);  // Descriptors have run out.
    Digest wanted{};
    if (!caller || !receivePacket(caller.get(), wanted, kBrokerPatience)) continue;
    const std::lock_guard lock(mutex_);
    const auto found = offers_.find(wanted);
    if (const auto offer = found != offers_.end() ? found->second.lock() : nullptr) {
      const int descriptor = offer->descriptor.get();
      std::ignore = sendPacket(caller.get(), bytesOf(offer->terms), {&descriptor, offer->descriptor ? 1U : 0U});
    }
  }
}

Result<HandleBroker::Offer> HandleBroker::fetch(const Token& token) const {
  FARGPU_LET(socket, connectLocal(socketOf(token.worker)));
  FARGPU_TRY(sendPacket(socket.get(), hmacSha256(key_, bytesOf(token))));
  Offer offer{token};
  FARGPU_LET(descriptors, receivePacket(socket.get(), mutableBytesOf(offer.terms), 10 * kBrokerPatience));
  if (!descriptors.empty()) offer.descriptor = std::move(descriptors.front());
  return offer;
}

}  // namespace fargpu::worker
