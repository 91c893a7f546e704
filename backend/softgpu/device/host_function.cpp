#include "backend/softgpu/device/host_function.h"

#include <mutex>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {
namespace {

constinit std::mutex hostFunctionTurn;
constinit thread_local bool runningHostFunction = false;

}  // namespace

void runHostFunction(const std::function<void()>& function) noexcept {
  const std::lock_guard lock(hostFunctionTurn);
  runningHostFunction = true;
  toStatus([&] {
    function();
    return Ok{};
  });
  runningHostFunction = false;
}

bool insideHostFunction() { return runningHostFunction; }

}  // namespace fargpu::soft
