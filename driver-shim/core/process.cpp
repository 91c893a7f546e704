#include "driver-shim/core/process.h"

#include <pthread.h>

namespace fargpu::shim {
namespace {

constinit std::atomic<Process*> process = nullptr;
constinit thread_local Thread* thread = nullptr;

// The parent's state is left as it lies, since another thread may have been changing it.
void startAfreshInChild() {
  const Process& parent = *process;
  if (parent.client) parent.client->session.abandon();
  auto* child = new Process;
  child->forkedAfterInit = parent.forkedAfterInit || parent.initialized == CUDA_SUCCESS;
  process = child;
}

// A key's destructor, unlike a thread_local's, does not run in exit(), where the main thread still needs its state.
void endThread(void* state) {
  for (const auto& [context, stream] : static_cast<Thread*>(state)->defaultStreams) {
    ::cuStreamDestroy_v2(handleOf<CUstream>(stream));
  }
  delete std::exchange(thread, nullptr);
}

// Runs after the program's exit handlers, so their calls are counted.
__attribute__((destructor)) void writeStats() {
  Process* started = Process::ifStarted();
  if (started == nullptr || !started->observer.active()) return;
  Session* session = started->client ? &started->client->session : nullptr;
  started->observer.writeStats(session ? session->bytesSent() : 0, session ? session->bytesReceived() : 0);
}

}  // namespace

Process& Process::get() {
  [[maybe_unused]] static const bool started = [] {
    process = new Process;
    return ::pthread_atfork(nullptr, nullptr, startAfreshInChild) == 0;
  }();
  return *process;
}

Process* Process::ifStarted() { return process; }

Thread& Thread::get() {
  if (thread != nullptr) return *thread;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    if (::pthread_key_create(&made, endThread) != 0) throw std::bad_alloc();
    return made;
  }();
  thread = new Thread;
  ::pthread_setspecific(key, thread);
  return *thread;
}

}  // namespace fargpu::shim
