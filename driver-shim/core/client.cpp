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
    lastId_ = (lastId_ + 1) % wire::kFirstWorkerId;
  } while (lastId_ == 0 || objects_.find(lastId_) != nullptr);
  return lastId_;
}

CUresult Client::add(const Ref<Object>& object, Id parent) {
  const bool added = objects_.insert(object->id, object, {object->context ? object->context->id : 0, parent});
  return added ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void Client::markOpen(const Ref<Context>& context) {
  context->serial = ++contextsOpened;
  context->legacyStream = std::make_shared<Stream>(Stream{{0, ObjectKind::kStream, context}});
  openContexts.push_back(context);
}

void Client::markClosed(Context& context) {
  eraseChildren(context.id);
  memory.removeOwnedBy(context.id);
  kept.forgetContext(context.id);
  callbacks.removeOwnedBy(context.id);
  std::erase_if(openContexts, [&](const Ref<Context>& each) { return each.get() == &context; });
  std::erase_if(captures,
                [&](const Ref<Capture>& each) { return !(each->open = find<CUstream>(each->origin) != nullptr); });
  context.legacyStream = nullptr;
  ++context.revision;
  context.settle(nullptr, UINT64_MAX);
  context.settledTicket = context.lastTicket;
  context.sticky = CUDA_SUCCESS;
  context.failures.clear();
  context.entangled = false;
}

void Client::removeBlock(const AddressSpace::Range& range) {
  if (const auto pool = pools.find(range.value.pool); pool != pools.end()) pool->second.used -= range.size;
  memory.remove(range);
}

std::multimap<Id, Effect>& Client::effectsOf(Id part) {
  while (const Id owner = objects_.ownerOf(part)) part = owner;
  if (const auto graph = find<CUgraph>(part)) return graph->effects;
  if (const auto executable = find<CUgraphExec>(part)) return executable->effects;
  effectsOfNothing_.clear();  // Another thread has destroyed it.
  return effectsOfNothing_;
}

bool Client::anyBusy() const {
  return std::any_of(openContexts.begin(), openContexts.end(),
                     [](const Ref<Context>& each) { return !each->busyStreams.empty() || each->orphanTicket != 0; });
}

void Client::entangle(std::initializer_list<CUcontext> handles) {
  for (CUcontext handle : handles) {
    if (const Ref<Context> context = find<CUcontext>(idOf(handle))) context->entangled = true;
  }
}

bool Client::knownDone(const Stream& stream) {
  const bool independent = (stream.flags & CU_STREAM_NON_BLOCKING) != 0 && !stream.context->entangled;
  return (stream.context->quiet() || (independent && !stream.busy)) && captures.empty() && !session.lost();
}

void Client::noteResult(Context& context, CUresult result) {
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) return;
  for (const Ref<Capture>& capture : captures) capture->doubtful = true;
  if (!isSticky(result) || context.sticky != CUDA_SUCCESS) return;
  context.sticky = result;
  callbacks.removeUploadsOf(context.id);  // The driver now skips them.
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS && memory.hasPinned()) {
    log("a kernel used an illegal address. If that was in pinned or registered memory, give the kernel the address "
        "from cudaHostGetDevicePointer");
  }
}

// One side's write is lost. A GPU with no concurrent managed access would have stopped the program.
void Client::reportCollision() {
  for (const Ref<Context>& context : openContexts) {
    if (!context->failures.empty()) continue;
    log("the CPU and a running kernel wrote the same bytes of managed memory, which cannot be made atomic over a "
        "network; synchronise before the CPU writes them");
    context->failures.push_back({0, CUDA_ERROR_NOT_SUPPORTED});
  }
}

void Client::otherNotice(const wire::NoticeHeader& notice, Bytes body) {
  switch (notice.kind) {
    case wire::NoticeHeader::Kind::kPatch:
      return mirrors.patched(body) ? void() : reportCollision();
    case wire::NoticeHeader::Kind::kHoldEnded:
      return mirrors.holdEnded(notice.ticket);
    case wire::NoticeHeader::Kind::kCallback:
      return callbacks.arrived(notice, body);
    default:
      return Listener::otherNotice(notice, body);
  }
}

void Client::queuedCallFailed(const wire::NoticeHeader& failure) {
  const auto result = static_cast<CUresult>(failure.result);
  const Ref<Context> context = find<CUcontext>(failure.context);
  callbacks.removeFailedUpload(failure.ticket);
  if (context) noteResult(*context, result);
  if (context && isSticky(result)) return;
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
  event->milliseconds = completion.milliseconds;
  event->bulkPosition = bulkPosition;
}

}  // namespace fargpu::shim
