#include <cstdio>
#include <list>
#include <mutex>

#include "backend/softgpu/failure.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

struct LogListeners {
  struct Listener {
    CUlogsCallback function;
    void* data;
  };

  // Never destroyed, since streams may fail while the process exits.
  static LogListeners& get() {
    static auto& listeners = *new LogListeners;
    return listeners;
  }

  std::recursive_mutex mutex;
  std::list<Listener> list;
};

void tellListeners(const char* reason) noexcept {
  try {
    const std::lock_guard lock(LogListeners::get().mutex);
    for (const auto& [function, data] : std::list(LogListeners::get().list)) {
      std::string message = reason;
      function(data, CU_LOG_LEVEL_ERROR, message.data(), message.size());
    }
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "fargpu software device: a log callback was missed: %s\n", problem.what());
  }
}

}  // namespace

CUresult cuLogsRegisterCallback(CUlogsCallback function, void* data, CUlogsCallbackHandle* handle) {
  return toStatus([&]() -> Outcome<> {
    FARGPU_TRY(require(function != nullptr));
    const std::lock_guard lock(LogListeners::get().mutex);
    auto& added = LogListeners::get().list.emplace_back(LogListeners::Listener{function, data});
    alsoExplain = tellListeners;
    if (handle != nullptr) *handle = reinterpret_cast<CUlogsCallbackHandle>(&added);
    return Ok{};
  });
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle handle) {
  return toStatus([&] {
    const std::lock_guard lock(LogListeners::get().mutex);
    return require(
        LogListeners::get().list.remove_if([&](const auto& each) { return &each == static_cast<void*>(handle); }) > 0);
  });
}
