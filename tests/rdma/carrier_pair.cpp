#include "tests/rdma/carrier_pair.h"

#include <poll.h>
#include <sys/socket.h>

#include <future>

#include "tests/support/server.h"
#include "transport/base/local_socket.h"

namespace fargpu::test {

rdma::Rendezvous CarrierEnd::rendezvous(bool bulk, bool placing) const {
  const auto send = [this](Bytes bytes) -> Status {
    if (!sendAll(socket, bytes)) return Error{"the peer has gone"};
    return Ok{};
  };
  const auto receive = [this](MutableBytes bytes) -> Status {
    if (!awaitFd(socket.get(), POLLIN, hangTime) ||
        ::recv(socket.get(), bytes.data(), bytes.size(), MSG_WAITALL) != std::ssize(bytes)) {
      return Error{"the peer has gone"};
    }
    return Ok{};
  };
  return {socket.get(),
          send,
          receive,
          hangDeadline(),
          bulk,
          placing ? &outgoingRing : nullptr,
          placing ? &incomingRing : nullptr};
}

std::size_t CarrierEnd::write(std::string_view text) {
  text = text.substr(0, outgoing.space().size());
  copyBytes(outgoing.space().data(), std::as_bytes(std::span(text)));
  outgoing.filled(text.size());
  return text.size();
}

Result<bool> CarrierEnd::step() {
  Result<bool> moved = carrier->advance(outgoing, incoming);
  if (const Bytes bytes = incoming.contents(); !bytes.empty()) {
    received.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    incoming.drained(bytes.size());
  }
  return moved;
}

std::string CarrierEnd::stepUntilItFails() {
  for (const auto deadline = hangDeadline(); Clock::now() < deadline;) {
    if (const Result<bool> moved = step(); !moved) return moved.error().message;
  }
  return "(it went on)";
}

CarrierPair::CarrierPair() {
  const Fd listening = must(listenTcp({"127.0.0.1", 0}));
  relay.socket = must(connectTcp(localAddress(listening.get()), hangDeadline()));
  worker.socket = Fd(::accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC));
  tuneTcp(worker.socket.get());
}

std::array<std::string, 2> CarrierPair::negotiate(const rdma::Rendezvous& relays, const rdma::Rendezvous& workers) {
  const auto keep = [](CarrierEnd& end, Result<std::unique_ptr<Carrier>> made) {
    if (!made) return made.error().message;
    end.carrier = std::move(*made);
    return std::string();
  };
  auto accepted = std::async(std::launch::async, [&] { return keep(worker, rdma::accept(workers)); });
  return {keep(relay, rdma::connect(relays)), accepted.get()};
}

void CarrierPair::useRdma(bool bulk, bool placing) {
  for (const std::string& problem : negotiate(relay.rendezvous(bulk, placing), worker.rendezvous(bulk, placing))) {
    if (!problem.empty()) throw std::runtime_error(problem);
  }
}

}  // namespace fargpu::test
