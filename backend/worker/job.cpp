#include "backend/worker/job.h"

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
    bulkPosition_ = std::max(bulkPosition_, session_.completions.settle());
  }
  if (result != CUDA_SUCCESS) {
    session_.output.forwardAll();
  } else if (header_.has(Flags::kObserves)) {
    session_.output.forwardPrinted();
  }

  if (header_.has(Flags::kWaited)) {
    Notice reply = noticeAbout(header_, Notice::Kind::kReply, result);
    reply.bulkPosition = bulkPosition_;
    session_.outbox.post(reply, encoder_ ? encoder_->bytes() : Bytes{});
  } else if (result != CUDA_SUCCESS) {
    session_.outbox.post(noticeAbout(header_, Notice::Kind::kFailure, result));
  }
}

std::span<capnp::word> Job::scratch() {
  thread_local std::vector<capnp::word> words(wire::kMaxNoticeBody / sizeof(capnp::word));
  return words;
}

Bytes Job::nextPayload() {
  if (!inlinePayload_.empty()) return std::exchange(inlinePayload_, {});
  Port& port = session_.endpoint[kBulkLane];
  if (bulkLent_ > 0) port.consume(std::exchange(bulkLent_, 0));
  if (bulkLeft_ == 0) return {};
  bulkLent_ = std::min(bulkLeft_, wire::kChunkBytes);
  bulkLeft_ -= bulkLent_;
  session_.endpoint.await([&] { return port.received().size() >= bulkLent_; });
  return port.received().first(bulkLent_);
}

std::optional<Object> Job::object(wire::Id id) const {
  const std::lock_guard lock(session_.mutex);
  const Object* found = session_.objects.find(id);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

CUresult Job::bind(wire::Id id, Object object, wire::Id parent) {
  using enum wire::ObjectKind;
  const bool inContext = object.kind != kContext && object.kind != kLibrary && object.kind != kKernel;
  const std::lock_guard lock(session_.mutex);
  const bool bound = session_.objects.insert(id, std::move(object), {inContext ? header_.context : 0, parent});
  return bound ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void Job::forget(wire::Id id, wire::ObjectKind kind) {
  using enum wire::ObjectKind;
  if (kind == kEvent) session_.completions.forgetEvent(id);
  std::uint64_t freed = 0;
  {
    const std::lock_guard lock(session_.mutex);
    if (const Object* found = session_.objects.find(id)) {
      image_ = found->image;
      if (found->usage != nullptr) --found->usage->contexts;
    }
    session_.objects.erase(id);
    if (kind != kContext && kind != kModule && kind != kLibrary) return;
    session_.memory.eraseIf([&](const auto& range) {
      if (range.value.context == id && range.value.module == 0) {
        freed += range.size;
        range.value.usage->bytes -= range.size;
      }
      return range.value.context == id || range.value.module == id;
    });
  }
  session_.quota.giveBack(freed);
}

CUresult Job::check(const wire::Rows& rows) const {
  const auto extent = rows.extent();
  const std::lock_guard lock(session_.mutex);
  const bool valid = extent && rows.width > 0 && session_.memory.find(rows.address, *extent) != nullptr;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace fargpu::worker
