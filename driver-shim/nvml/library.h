#pragma once

#include <atomic>
#include <initializer_list>

#include "driver-shim/core/session.h"
#include "transport/base/log.h"
#include "transport/wire/nvml_api.h"

// libnvidia-ml.so.1. It has a session of its own, so it works without cuInit, and a fork after it leaves CUDA usable.
namespace fargpu::nvml {

class Host final : private shim::Session::Listener {
 public:
  explicit Host(std::unique_ptr<Endpoint> endpoint) : session_(std::move(endpoint), *this) {}

  // `fill(body)` writes the request, and `read(reply)` returns the result.
  template <typename Message, typename Reply, typename Fill, typename Read>
  nvmlReturn_t ask(shim::Lock& lock, wire::Message message, Fill fill, Read read) {
    if (session_.awaitRoom(lock, 0) != CUDA_SUCCESS) return NVML_ERROR_GPU_IS_LOST;
    std::optional<wire::Encoder> encoder(std::in_place, session_.scratch());
    fill(encoder->init<Message>());
    const std::optional<shim::Session::Reply> reply = exchange(lock, message, encoder);
    if (!reply) return NVML_ERROR_GPU_IS_LOST;
    if (reply->header.result != CUDA_SUCCESS) return NVML_ERROR_UNKNOWN;
    wire::Decoder decoder(std::as_bytes(std::span(reply->body)));
    return read(decoder.root<Reply>());
  }

  void abandon() { session_.abandon(); }

  unsigned devices = 0;

 private:
  std::optional<shim::Session::Reply> exchange(shim::Lock& lock, wire::Message message,
                                               std::optional<wire::Encoder>& encoder);
  void queuedCallFailed(const wire::NoticeHeader&) override {}  // We queue nothing, and record no events.
  void eventCompleted(wire::Completion, std::uint64_t) override {}

  shim::Session session_;
};

// Holds the library's lock, and keeps the session alive through a wait.
struct Connection {
  shim::Lock lock;
  std::shared_ptr<Host> host;
};

nvmlReturn_t initialize();
nvmlReturn_t shutDown();

// Fails before nvmlInit. In a forked child it connects anew.
Result<Connection, nvmlReturn_t> connection();

// A device's handle is its index among the granted GPUs, disguised as a pointer.
nvmlDevice_t handleOf(unsigned index);
std::optional<unsigned> indexOf(const Host& host, nvmlDevice_t handle);

template <typename Body>
nvmlReturn_t atBoundary(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    logException("an NVML call could not be completed");
    return NVML_ERROR_UNKNOWN;
  }
}

nvmlReturn_t refuse(std::atomic_flag& logged, const char* name, const char* why) noexcept;

// Says why, once for each function.
template <std::uint16_t kFunction>
nvmlReturn_t refuse(const char* name, const char* why) noexcept {
  static std::atomic_flag logged;
  return refuse(logged, name, why);
}

nvmlReturn_t forward(std::uint16_t function, std::initializer_list<std::uint64_t> arguments) noexcept;

}  // namespace fargpu::nvml
