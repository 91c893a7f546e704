#include "driver-shim/core/client.h"

#include <capnp/schema.h>

#include "transport/base/log.h"
#include "transport/wire/catalog.h"

namespace fargpu::shim {
namespace {

std::string nameOfCall(std::uint16_t call) {
  if (call < wire::catalog().size()) return wire::catalog()[call].name;
  const auto messages = capnp::Schema::from<wire::Message>().getEnumerants();
  const unsigned index = call - wire::kFirstMessage;
  return index < messages.size() ? messages[index].getProto().getName().cStr() : "call";
}

}  // namespace

Id Client::nextId() {
  do {
    ++lastId_;
  } while (lastId_ == 0 || objects_.find(lastId_) != nullptr);
  return lastId_;
}

CUresult Client::add(const Ref<Object>& object, Id parent) {
  const bool added = objects_.insert(object->id, object, {object->context ? object->context->id : 0, parent});
  return added ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void Client::noteResult(Context& context, CUresult result) const {
  if (!isSticky(result) || context.sticky != CUDA_SUCCESS) return;
  context.sticky = result;
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS && memory.hasPinned()) {
    log("a kernel used an illegal address. Kernels cannot reach pinned memory through fargpu: if this one tried, copy "
        "the data to the device first");
  }
}

void Client::queuedCallFailed(const wire::NoticeHeader& failure) {
  const auto result = static_cast<CUresult>(failure.result);
  const Ref<Context> context = find<CUcontext>(failure.context);
  if (context && isSticky(result)) return noteResult(*context, result);
  if (context) {
    const auto sameStream = [&](const Context::Failure& each) { return each.stream == failure.stream; };
    if (std::any_of(context->failures.begin(), context->failures.end(), sameStream)) return;  // The first says it.
    context->failures.push_back({failure.stream, result});
  }
  const char* name = wire::resultName(result);
  log("a queued {} failed on the GPU host with {}; set CUDA_LAUNCH_BLOCKING=1 to get errors from the calls themselves",
      nameOfCall(failure.call), name != nullptr ? name : std::to_string(result));
}

void Client::eventCompleted(wire::Completion completion, std::uint64_t bulkPosition) {
  const Ref<Event> event = find<CUevent>(completion.event);
  if (!event || event->ticket != completion.ticket) return;  // It has been recorded again since.
  event->completed = true;
  event->bulkPosition = bulkPosition;
}

}  // namespace fargpu::shim
