#include "backend/softgpu/device/driver.h"

#include <pthread.h>

#include <algorithm>

#include "backend/softgpu/graph/capture.h"

namespace fargpu::soft {
namespace {

constinit std::atomic<Driver*> theDriver = nullptr;

}  // namespace

Driver::Driver(Settings settings, std::unique_ptr<Memory> memory)
    : settings_(std::move(settings)),
      memory_(std::move(memory)),
      pools_(*memory_, handles_, settings_.visibleDevices.size()),
      captures_(std::make_shared<Captures>(handles_, graphMutex_)) {
  for (std::size_t device = 0; device < settings_.visibleDevices.size(); ++device) {
    primaries_.push_back(addSlot(static_cast<CUdevice>(device), true));
  }
}

Outcome<> Driver::create() {
  FARGPU_LET(settings, Settings::fromEnvironment());
  FARGPU_LET(memory, Memory::create(settings.visibleDevices.size(), settings.memoryBytes));
  theDriver = new Driver(std::move(settings), std::move(memory));
  // A forked child has none of the stream threads. It gets an error, as it does from NVIDIA's driver.
  pthread_atfork(nullptr, nullptr, [] { theDriver = nullptr; });
  return Ok{};
}

Outcome<> Driver::initialize() {
  static const auto* const kOutcome = new Outcome<>(create());
  FARGPU_TRY(*kOutcome);
  return require(theDriver != nullptr, CUDA_ERROR_NOT_INITIALIZED);
}

Driver* Driver::ifInitialized() { return theDriver; }

// Not a plain thread_local: those are destroyed before atexit handlers run, and such handlers call the driver.
std::vector<CUcontext>& Driver::contextStack() {
  using Stack = std::vector<CUcontext>;
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* stack) { delete static_cast<Stack*>(stack); });
    return key;
  }();
  auto* stack = static_cast<Stack*>(pthread_getspecific(kKey));
  if (stack == nullptr) {
    stack = new Stack;
    pthread_setspecific(kKey, stack);
  }
  return *stack;
}

Outcome<int> Driver::physicalIndexOf(CUdevice device) const {
  FARGPU_TRY(require(static_cast<std::size_t>(device) < primaries_.size(), CUDA_ERROR_INVALID_DEVICE));
  return settings_.visibleDevices[device];
}

Outcome<CUdevice> Driver::deviceWithIndex(int physicalIndex) const {
  const std::vector<int>& visible = settings_.visibleDevices;
  const auto found = std::ranges::find(visible, physicalIndex);
  FARGPU_TRY(require(found != visible.end(), CUDA_ERROR_INVALID_DEVICE));
  return static_cast<CUdevice>(found - visible.begin());
}

Outcome<CUdevice> Driver::deviceAt(const CUmemLocation& location) const {
  FARGPU_TRY(require(location.type != CU_MEM_LOCATION_TYPE_HOST && location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA,
                     CUDA_ERROR_NOT_SUPPORTED));
  FARGPU_TRY(require(location.type == CU_MEM_LOCATION_TYPE_DEVICE));
  FARGPU_TRY(physicalIndexOf(location.id));
  return location.id;
}

Outcome<std::shared_ptr<ContextSlot>> Driver::primarySlot(CUdevice device) const {
  FARGPU_TRY(physicalIndexOf(device));
  return primaries_[device];
}

Outcome<std::shared_ptr<ContextSlot>> Driver::slot(CUcontext context) const {
  return handles_.find<ContextSlot>(context, CUDA_ERROR_INVALID_CONTEXT);
}

Outcome<std::shared_ptr<ContextSlot>> Driver::currentSlot() const {
  const std::vector<CUcontext>& stack = contextStack();
  FARGPU_TRY(require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT));
  return handles_.find<ContextSlot>(stack.back(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

std::shared_ptr<ContextSlot> Driver::addSlot(CUdevice device, bool primary) {
  auto slot = std::make_shared<ContextSlot>();
  slot->identity = {static_cast<CUcontext>(handles_.add(slot)), device};
  slot->primary = primary;
  return slot;
}

Outcome<> Driver::removeSlot(const ContextSlot& slot) {
  std::vector<CUcontext>& stack = contextStack();
  if (!stack.empty() && stack.back() == slot.identity.context) stack.pop_back();
  return handles_.remove<ContextSlot>(slot.identity.context);
}

void Driver::retire(ContextSlot& slot) {
  const std::shared_ptr<Context> context = slot.current();
  if (context == nullptr) return;
  static_cast<void>(context->synchronize());  // A fault ends with its context.
  slot.replace(nullptr);
  captures_->abandon(nullptr, context.get());
  handles_.removeDependentsOf(context->identity().context);
  memory_->freeAllOf(context->identity().context);
  for (const auto& primary : primaries_) {  // A primary context's handle comes back, but not as anyone's peer.
    if (const std::shared_ptr<Context> other = primary->current()) other->setPeer(slot.identity.context, false);
  }
}

Outcome<std::shared_ptr<Context>> Driver::context(CUcontext handle) const {
  FARGPU_LET(found, handle == nullptr ? currentSlot() : slot(handle));
  std::shared_ptr<Context> live = found->current();
  FARGPU_TRY(require(live != nullptr, CUDA_ERROR_CONTEXT_IS_DESTROYED));
  FARGPU_TRY(live->checkHealth());
  return live;
}

Outcome<Stream> Driver::stream(CUstream handle) const {
  if (isSpecial(handle)) {
    FARGPU_LET(context, currentContext());
    return handle == CU_STREAM_PER_THREAD ? context->streamOfThisThread() : context->legacyStream();
  }
  FARGPU_LET(stream, handles_.find<Stream>(handle));
  FARGPU_TRY(stream->context->checkHealth());
  return *stream;
}

}  // namespace fargpu::soft
