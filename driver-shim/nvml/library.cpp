#include "driver-shim/nvml/library.h"

#include <pthread.h>

#include "transport/base/log.h"

namespace fargpu::nvml {
namespace {

constexpr std::uintptr_t kFirstHandle = 0xfb00'0000'0000;

struct Library {
  std::mutex mutex;
  int initializations = 0;
  std::shared_ptr<Host> host;
};

// Never destroyed. A forked child starts a new one, since another thread may have been using the parent's.
Library*& library() {
  static Library* current = [] {
    ::pthread_atfork(nullptr, nullptr, [] {
      Library*& inherited = library();
      if (inherited->host) inherited->host->abandon();
      inherited = new Library{.initializations = inherited->initializations};
    });
    return new Library;
  }();
  return current;
}

// The new session is ours alone until it is stored, and its waits release a lock of their own.
Result<std::shared_ptr<Host>, nvmlReturn_t> openHost() {
  auto endpoint = shim::Session::openEndpoint();
  if (!endpoint) {
    log("no GPU: {}", endpoint.error().message);
    return NVML_ERROR_DRIVER_NOT_LOADED;
  }
  auto host = std::make_shared<Host>(std::move(*endpoint));
  std::mutex unshared;
  shim::Lock lock(unshared);
  const nvmlReturn_t result = host->ask<wire::Empty, wire::NvmlInitializeResult>(
      lock, wire::Message::NVML_INITIALIZE, [](auto) {},
      [&](auto reply) {
        host->devices = reply.getDevices();
        if (reply.hasProblem()) log("the GPU host has no NVML: {}", reply.getProblem().cStr());
        return static_cast<nvmlReturn_t>(reply.getResult());
      });
  if (result != NVML_SUCCESS) return result;
  return host;
}

nvmlReturn_t connect(Library& state) {
  if (state.host) return NVML_SUCCESS;
  FARGPU_LET(host, openHost());
  state.host = host;
  return NVML_SUCCESS;
}

}  // namespace

std::optional<shim::Session::Reply> Host::exchange(shim::Lock& lock, wire::Message message,
                                                   std::optional<wire::Encoder>& encoder) {
  const Bytes body = encoder ? encoder->bytes() : Bytes{};
  const wire::RequestHeader header{.call = wire::callOf(message),
                                   .flags = wire::RequestHeader::kWaited,
                                   .ticket = static_cast<std::uint32_t>(session_.nextTicket()),
                                   .bodyBytes = static_cast<std::uint32_t>(body.size())};
  shim::Session::Reply reply;
  session_.expect(header.ticket, reply);
  const auto forget = kj::defer([&] { session_.forget(header.ticket); });
  session_.send(header, body, {});
  encoder.reset();  // Another thread may need the scratch space while we wait.
  if (session_.await(lock, [&] { return reply.arrived; }) != CUDA_SUCCESS) return std::nullopt;
  return reply;
}

nvmlReturn_t initialize() {
  Library& state = *library();
  const shim::Lock lock(state.mutex);
  const nvmlReturn_t result = connect(state);
  if (result == NVML_SUCCESS) ++state.initializations;
  return result;
}

nvmlReturn_t shutDown() {
  Library& state = *library();
  const shim::Lock lock(state.mutex);
  if (state.initializations == 0) return NVML_ERROR_UNINITIALIZED;
  if (--state.initializations == 0) state.host = nullptr;
  return NVML_SUCCESS;
}

Result<Connection, nvmlReturn_t> connection() {
  Library& state = *library();
  shim::Lock lock(state.mutex);
  const nvmlReturn_t result = state.initializations > 0 ? connect(state) : NVML_ERROR_UNINITIALIZED;
  if (result != NVML_SUCCESS) return result;
  return Connection{std::move(lock), state.host};
}

nvmlReturn_t refuse(std::atomic_flag& logged, const char* name, const char* why) noexcept {
  return atBoundary([&] {
    if (!logged.test_and_set()) log("{} is not supported: {}", name, why);
    return NVML_ERROR_NOT_SUPPORTED;
  });
}

nvmlDevice_t handleOf(unsigned index) {
  return reinterpret_cast<nvmlDevice_t>(kFirstHandle + 16 * std::uintptr_t{index});
}

std::optional<unsigned> indexOf(const Host& host, nvmlDevice_t handle) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(handle) - kFirstHandle;
  return offset % 16 == 0 && offset / 16 < host.devices ? std::optional<unsigned>(offset / 16) : std::nullopt;
}

}  // namespace fargpu::nvml
