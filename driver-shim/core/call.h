#pragma once

#include "driver-shim/core/process.h"

namespace fargpu::shim {

struct Entry {
  std::uint16_t function = 0;  // Its id in the API table.
  bool perThread = false;      // Whether the null stream means the thread's own.
  bool beforeInit = false;     // Whether it works before cuInit.
};

// One call from the program. Holds the process's lock.
class Call {
 public:
  explicit Call(Entry entry) : entry_(entry), process_(Process::get()), lock_(process_.mutex) {}

  CUresult admit() const;

  std::uint16_t function() const { return entry_.function; }
  bool perThread() const { return entry_.perThread; }
  Process& process() const { return process_; }
  Client& client() const { return *process_.client; }
  Session& session() const { return client().session; }
  Thread& thread() const { return thread_; }
  Lock& lock() { return lock_; }

  // The thread's context, whatever its state. Null if it has none.
  Ref<Context> currentContext() const;

  // The context `handle`, or the thread's if that is null. It is open, but may have failed.
  CuResult<Ref<Context>> openContext(CUcontext handle = nullptr) const;

  // The same, and fit for work.
  CuResult<Ref<Context>> context(CUcontext handle = nullptr) const;

  template <typename Handle>
  CuResult<RefTo<Handle>> find(Handle handle) const {
    RefTo<Handle> object = client().find<Handle>(client().idBehind(handle));
    if (!object) return wire::kBadHandle<Handle>;
    return object;
  }

  // The worker checks those of which we keep nothing.
  template <typename Handle>
  CuResult<Id> idFor(Handle handle) const {
    const Id id = client().idBehind(handle);
    if constexpr (wire::keptByClient(wire::KindOf<Handle>::value)) FARGPU_TRY(find(handle));
    return id != 0 ? CuResult<Id>(id) : wire::kBadHandle<Handle>;
  }

  // Also resolves the default streams. Its context is fit for work.
  CuResult<Ref<Stream>> stream(CUstream handle);

  // Waits on something other than a reply, and counts that as a round trip if it does wait.
  template <typename Ready>
  CUresult await(Ready&& ready) {
    if (ready()) return CUDA_SUCCESS;
    ++roundTrips;
    FARGPU_CHECK(client().mirrors.flush(*this));
    return session().await(lock_, ready);
  }

  // Runs the program's own code, which may call us.
  template <typename Body>
  auto unlocked(Body&& body) {
    lock_.unlock();
    const auto relock = kj::defer([&] { lock_.lock(); });
    return body();
  }

  // Runs `body` with another context current.
  template <typename Body>
  auto within(const Context& context, Body&& body) {
    thread_.contexts.push_back(context.id);
    const auto pop = kj::defer([&] { thread_.contexts.pop_back(); });
    return body();
  }

  // For a call that CUDA forbids while some captures are open, and that spoils them if it is tried.
  CUresult checkUnsafeCall() { return client().captures.empty() ? CUDA_SUCCESS : refuseDuringCapture(); }

  // After the call has failed: whether that was for want of memory, of which there may now be more.
  bool madeRoom() { return lackedMemory && client().kept.relieve(*this); }

  unsigned roundTrips = 0;
  bool loneUpload = false;    // As in Stream.
  bool unproven = false;      // The driver may refuse its requests, so they wait for its verdict.
  bool lackedMemory = false;  // The driver said so of its last request.
  bool waits = false;         // Its requests follow all others in their context, and wait for the driver's verdict.

 private:
  CUresult refuseDuringCapture();

  Entry entry_;
  Process& process_;
  Thread& thread_ = Thread::get();
  Lock lock_;
};

// Writes a result through a pointer that must not be null.
template <typename T>
CUresult store(T* place, std::type_identity_t<T> value) {
  if (place == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *place = value;
  return CUDA_SUCCESS;
}

template <typename T>
void storeIfWanted(T* place, std::type_identity_t<T> value) {
  if (place != nullptr) *place = value;
}

// Truncates to `room`, which counts the terminator and is positive.
void copyText(char* place, int room, std::string_view text);

CUresult checkName(const char* name);

// Logs once that `what` cannot be done, and why.
CUresult unsupported(std::string_view what, std::string_view why);

}  // namespace fargpu::shim
