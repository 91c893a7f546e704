#include "backend/worker/job.h"

#include <fmt/core.h>

#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

using Flags = wire::RequestHeader::Flags;

struct CurrentContext {
  wire::Id id = 0;
  std::uint64_t contextsClosed = 0;
  bool known = false;
};
constinit thread_local CurrentContext current;

}  // namespace

Job::Job(Session& session, Bytes frame)
    : session_(session),
      header_(loadAt<wire::RequestHeader>(frame.data())),
      body_(frame.subspan(sizeof header_, header_.bodyBytes)),
      inlinePayload_(frame.subspan(sizeof header_ + header_.bodyBytes, header_.inlineBytes())),
      bulkLeft_(header_.payloadBytes - header_.inlineBytes()) {}

void Job::run(Session& session, Bytes frame) {
  Job job(session, frame);
  const CUresult result = job.dispatch();
  while (!job.nextPayload().empty()) {  // Whatever happened, the next request's bytes must come next.
  }
  if (job.header_.has(Flags::kWaited)) session.reserves.tryRecount();  // A wait or a trim may have shrunk them.
  job.answer(result);
}

CUresult Job::dispatch() {
  const Handler handler =
      header_.call >= wire::kFirstMessage ? messageHandler(header_.call) : generatedHandler(header_.call);
  if (handler == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  FARGPU_CHECK(enterContext());
  return handler(*this);
}

CUresult Job::enterContext() {
  const std::uint64_t closed = session_.contextsClosed;
  const bool stillValid = current.known && current.contextsClosed == closed;
  // A request with no context runs in any, but not in one that may have been destroyed.
  if (header_.context == 0 ? stillValid || current.id == 0 : stillValid && current.id == header_.context)
    return CUDA_SUCCESS;
  FARGPU_LET(context, header_.context == 0 ? CUcontext{} : find<CUcontext>(header_.context));
  FARGPU_CHECK(driver().cuCtxSetCurrent(context));
  current = {header_.context, closed, true};
  return CUDA_SUCCESS;
}

void Job::forgetCurrentContext() { current.known = false; }

void Job::answer(CUresult result) {
  if (header_.has(Flags::kObserves) && result != CUDA_ERROR_NOT_READY) {
    bulkPosition_ = std::max(bulkPosition_, session_.completions.settle(true));
  }
  if (result != CUDA_SUCCESS) {
    session_.output.forwardAll();
  } else if (header_.has(Flags::kObserves)) {
    session_.output.forwardPrinted();
  }

  if (header_.has(Flags::kWaited)) {
    Notice reply = noticeAbout(header_, Notice::Kind::kReply, result);
    reply.bulkPosition = bulkPosition_;
    Bytes body = encoder_ ? encoder_->bytes() : Bytes{};
    for (; body.size() > wire::kMaxNoticeBody; body = body.subspan(wire::kMaxNoticeBody))
      session_.outbox.post(noticeAbout(header_, Notice::Kind::kReplyPart, result), body.first(wire::kMaxNoticeBody));
    session_.outbox.post(reply, body);
  } else if (result != CUDA_SUCCESS) {
    session_.outbox.post(noticeAbout(header_, Notice::Kind::kFailure, result));
  }
}

std::span<capnp::word> Job::scratch(std::size_t size) {
  thread_local std::vector<capnp::word> words(wire::kMaxNoticeBody / sizeof(capnp::word));
  if (size < 4 * kKiB) return words;
  largeScratch_ = std::vector<capnp::word>(words.size() + size / sizeof(capnp::word));
  return largeScratch_;
}

Bytes Job::nextPayload() {
  if (!inlinePayload_.empty()) return std::exchange(inlinePayload_, {});
  Port& port = session_.endpoint[kBulkLane];
  if (bulkLent_ > 0) port.consume(std::exchange(bulkLent_, 0));
  if (bulkLeft_ == 0) return {};
  session_.endpoint.await([&] { return port.received().size() >= sizeof(wire::Chunk); });
  const auto chunk = loadAt<wire::Chunk>(port.received().data());
  if (chunk.size != std::min(bulkLeft_, wire::kChunkBytes) || chunk.flags > wire::Chunk::kModuleImage)
    throw wire::Malformed("a chunk does not fit its request");
  bulkLeft_ -= chunk.size;
  bulkLent_ = chunk.frameBytes();
  session_.endpoint.await([&] { return port.received().size() >= bulkLent_; });
  return port.received().subspan(sizeof chunk, chunk.size);
}

std::optional<Object> Job::object(wire::Id id) const {
  const std::lock_guard lock(session_.mutex);
  const Object* found = session_.objects.find(id);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

wire::RequestHeader Job::ownersHeader() const {
  wire::RequestHeader header = header_;
  const std::lock_guard lock(session_.mutex);
  if (const Object* context = session_.objects.find(header.context); context != nullptr && context->base != 0)
    header.context = context->base;
  return header;
}

CUresult Job::bind(wire::Id id, Object object, wire::Id parent) {
  const wire::Id context = object.kind == wire::ObjectKind::kStream ? header_.context
                           : wire::livesInContext(object.kind)      ? ownersHeader().context
                                                                    : 0;
  const std::lock_guard lock(session_.mutex);
  const bool bound = id < wire::kFirstWorkerId && session_.objects.insert(id, std::move(object), {context, parent});
  return bound ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

wire::Id Job::adopt(Object object, wire::Id named, bool fresh) {
  const wire::Id context = ownersHeader().context;
  if (fresh) {
    object.kept = std::move(kept_);
    object.counted = std::move(counted_);
  }
  const std::lock_guard lock(session_.mutex);
  return session_.objects.adopt(std::move(object), context, named, fresh);
}

void Job::forget(wire::Id id) {
  using enum wire::ObjectKind;
  const std::optional<Object> found = object(id);
  if (!found) return;
  if (found->kind == kEvent) session_.completions.forgetEvent(id);
  kept_ = found->kept;
  counted_ = found->counted;
  const std::lock_guard lock(session_.mutex);
  session_.objects.erase(id);
  if (found->kind != kContext && found->kind != kModule && found->kind != kLibrary) return;
  session_.memory.eraseIf([&](const auto& range) { return range.value.context == id || range.value.owner == id; });
}

CUresult Job::checkRoomForHandle() const {
  if (const std::lock_guard lock(session_.mutex); session_.objects.size() < kMaxHandles) return CUDA_SUCCESS;
  return session_.refuse(CUDA_ERROR_OUT_OF_MEMORY,
                         fmt::format("a program may have {} handles at once; destroy the events, streams and graphs "
                                     "that it has done with",
                                     kMaxHandles));
}

CUresult Job::checkRoomForBlock() const {
  if (static_cast<std::size_t>(session_.blocks.use_count()) <= kMaxBlocks) return CUDA_SUCCESS;
  return session_.refuse(
      CUDA_ERROR_OUT_OF_MEMORY,
      fmt::format("a program may have {} blocks of memory at once; use fewer, larger ones", kMaxBlocks));
}

CuResult<Overheads*> Job::gpu(std::optional<CUdevice> device) const {
  const std::lock_guard lock(session_.mutex);
  const Object* context = session_.objects.find(header_.context);
  if (!device && context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const auto ordinal = static_cast<std::size_t>(device ? *device : context->device);
  if (ordinal >= session_.gpus.size()) return CUDA_ERROR_INVALID_DEVICE;
  return &session_.gpus[ordinal];
}

CuResult<std::shared_ptr<Counted>> Job::count(std::uint64_t bytes, std::optional<CUdevice> device) const {
  FARGPU_CHECK(checkRoomForBlock());
  FARGPU_LET(where, gpu(device));
  const auto counted = std::make_shared<Counted>(session_.quota, kGpuMemory, &where->usage);
  if (counted->resize(bytes) || (session_.reserves.makeRoom(bytes) && counted->resize(bytes))) return counted;
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult Job::countStack(wire::ObjectKind kind, void* handle) const {
  const std::optional<Object> context = session_.quota.limited() ? object(header_.context) : std::nullopt;
  if (!context) return CUDA_SUCCESS;
  constexpr auto kFrame = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
  int bytes = 0;  // If it cannot be had, the launch will say why.
  kind == wire::ObjectKind::kKernel
      ? driver().cuKernelGetAttribute(&bytes, kFrame, static_cast<CUkernel>(handle), context->device)
      : driver().cuFuncGetAttribute(&bytes, kFrame, static_cast<CUfunction>(handle));
  FARGPU_LET(where, gpu());
  return where->needStack(ownersHeader().context, bytes) ? CUDA_SUCCESS : refuseOverLimit("a kernel's stacks");
}

CUresult Job::refuseOverLimit(std::string_view what) const {
  if (!session_.quota.limited()) return CUDA_ERROR_OUT_OF_MEMORY;
  return session_.refuse(CUDA_ERROR_OUT_OF_MEMORY,
                         fmt::format("the limit of {} MiB of GPU memory leaves no room for {}; free some, or ask for a "
                                     "larger limit",
                                     session_.quota.limit(kGpuMemory) / kMiB, what));
}

void Job::addMemory(std::uint64_t address, std::uint64_t size, Allocation allocation) const {
  allocation.tally = session_.blocks;
  const std::lock_guard lock(session_.mutex);
  if (size != 0) session_.memory.insert(address, size, std::move(allocation));
}

CUresult Job::check(const wire::Rows& rows) const {
  const auto joins = [](const Allocation& a, const Allocation& b) {
    return a.kind == b.kind && a.kind >= Allocation::Kind::kGraph;
  };
  const auto extent = rows.extent();
  const std::lock_guard lock(session_.mutex);
  const bool valid = extent && rows.width > 0 && session_.memory.findAcross(rows.address, *extent, joins) != nullptr;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace fargpu::worker
