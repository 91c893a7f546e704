#include "driver-shim/core/request.h"

#include "transport/wire/catalog.h"

namespace fargpu::shim {
namespace {

using Header = wire::RequestHeader;

constexpr std::size_t kMaxAnswers = 4096;  // For each kernel.
constexpr std::size_t kMaxHeldBytes = 256 * kKiB;
constexpr unsigned kSharedRequests = 64;  // How long after a change of thread the session counts as shared.

}  // namespace

Request::Request(Call& call, std::uint16_t id, Bytes payload)
    : call_(call),
      session_(call.session()),
      payload_(payload),
      status_(session_.awaitRoom(call.lock(), payload.size())),
      ticket_(session_.nextTicket()),
      header_{.call = id, .ticket = ticket(), .payloadBytes = static_cast<std::uint32_t>(payload.size())},
      fenced_(call.waits) {
  const std::vector<bool>& known = call.client().hostCalls;
  if (id < wire::kFirstMessage && (id >= known.size() || !known[id])) {
    status_ = unsupported(wire::catalog()[id].name, "the GPU host's driver or fargpu lacks it; upgrade them");
  }
}

Id Request::usesObject(const Object& object) {
  if (object.kind == ObjectKind::kStream) header_.stream = object.id;
  if (object.kind == ObjectKind::kEvent) {
    header_.events[header_.events[0] == 0 ? 0 : 1] = object.id;
    fenced_ |= static_cast<const Event&>(object).external;  // The request that records it may not name it.
  }
  if (!context_) context_ = object.context;
  return object.id;
}

Id Request::changes(const Object& object) {
  if (object.kind == ObjectKind::kEvent) header_.flags |= Header::kChangesEvent;
  return usesObject(object);
}

Id Request::uses(const Ref<Stream>& stream) {
  stream_ = stream;
  context_ = stream->context;
  if ((stream->flags & CU_STREAM_NON_BLOCKING) == 0) header_.flags |= Header::kBlockingStream;
  return usesObject(*stream);
}

Id Request::uses(const Ref<Function>& function) {
  code_ = function->code;
  return usesObject(*function);
}

Id Request::uses(const Ref<Context>& context) {
  context_ = context;
  return context->id;
}

void Request::downloadsTo(const wire::Rows& destination) {
  download_ = destination;
  header_.flags |= Header::kKeepsOrder;  // It is copied in chunks, and nothing may come between them.
}

CUresult Request::send() {
  FARGPU_CHECK(status_);
  Client& client = call_.client();
  const bool urgent = header_.has(Header::kUrgent), waited = header_.has(Header::kWaited);
  if (!context_ && !urgent) context_ = call_.currentContext();
  if (context_ && context_->open()) header_.context = context_->id;

  if (!urgent) {
    const void* previous = std::exchange(client.lastCaller, &call_.thread());
    if (previous != nullptr && previous != client.lastCaller) client.sharedFor = kSharedRequests;
    if (client.sharedFor > 0 || client.answersCallbacks()) header_.flags |= Header::kShared;
    if (client.sharedFor > 0) --client.sharedFor;
    if (context_ && !waited) context_->lastTicket = ticket_;
  }
  settlesContext_ = !stream_ && header_.has(Header::kBarrier);
  if (fenced_ && !urgent) barrier();

  const bool bulk = wire::laneFor(payload_.size()) == kBulkLane;
  const Bytes body = encoded();
  header_.bodyBytes = static_cast<std::uint32_t>(body.size());
  if (download_.width != 0) session_.downloads().expect(ticket(), download_);
  noteWork(ticket_);
  session_.send(header_, body, payload_);
  encoder_.reset();
  if (session_.holding() && !urgent && (waited || bulk || session_.heldBytes() > kMaxHeldBytes))
    FARGPU_CHECK(client.mirrors.flush(call_));
  if (!bulk) return CUDA_SUCCESS;
  const bool image =
      header_.call == wire::callOf(wire::Message::LOAD) || header_.call == wire::callOf(wire::Message::LINK);
  return session_.sendBulk(call_.lock(), payload_, image ? std::uint32_t{wire::Chunk::kModuleImage} : 0);
}

// An observing request adds nothing that a later synchronisation would have to wait for.
void Request::noteWork(std::uint64_t ticket) {
  if (!stream_ || !addsWork_ || header_.has(Header::kObserves)) return;
  stream_->lastTicket = ticket;
  stream_->hasLoneUpload = call_.loneUpload && (!stream_->busy || stream_->hasLoneUpload);
  if (!std::exchange(stream_->busy, true)) context_->busyStreams.push_back(stream_);
}

// Under congestion the thread that caused it waits, as it would in a full driver queue, and others go on.
// The driver refuses work in a capture that has been spoilt, and in the legacy stream during some captures.
bool Request::needsVerdict() const {
  const Client& client = call_.client();
  if (header_.has(Header::kUrgent)) return false;
  if (fenced_ || call_.unproven || client.launchBlocking || session_.congested()) return true;
  if (client.captures.empty() || !stream_) return false;
  return stream_->id == 0 || (stream_->capture() != nullptr && stream_->capture()->doubtful);
}

CUresult Request::queue() { return needsVerdict() ? ask() : send(); }

CUresult Request::awaitReply() {
  const Observer& observer = call_.process().observer;
  auto complaint = observer.active() ? Clock::now() + std::chrono::seconds(2) : Clock::time_point::max();
  return session_.await(call_.lock(), [&] {
    if (observer.active() && Clock::now() > complaint) {
      observer.stillWaiting(call_.function());
      complaint = Clock::time_point::max();
    }
    return reply_.arrived && session_.delivered(reply_.header.bulkPosition);
  });
}

CUresult Request::ask() {
  header_.flags |= Header::kWaited;
  session_.expect(ticket(), reply_);
  const bool observes = header_.has(Header::kObserves);
  const auto forget = kj::defer([&] {
    session_.forget(ticket());
    if (observes || !reply_.arrived || reply_.header.result != CUDA_SUCCESS) session_.downloads().cancel(ticket());
  });
  FARGPU_CHECK(send());
  ++call_.roundTrips;
  FARGPU_CHECK(awaitReply());
  noteWork(session_.nextTicket());  // Any synchronisation sent until now may have passed this request.

  const auto result = static_cast<CUresult>(reply_.header.result);
  if (observes && result == CUDA_SUCCESS && session_.downloads().pending(ticket()))
    throw wire::Malformed("a download is short");
  call_.lackedMemory = result == CUDA_ERROR_OUT_OF_MEMORY && !observes;
  if (!context_) return result;
  call_.client().noteResult(*context_, result);
  if (result != CUDA_SUCCESS || !observes) return result;

  if (!stream_ && !settlesContext_) return result;  // It waited for an event.
  context_->settle(stream_.get(), ticket_);
  return context_->takeFailure(stream_.get());
}

CUresult Request::askOnce() {
  const Ref<Context> context = call_.currentContext();
  const std::array<Id, 3> scope = {header_.call, context ? context->id : 0, context ? context->revision : 0};
  const Bytes body = encoded();
  std::string question(reinterpret_cast<const char*>(&scope), sizeof scope);
  question.append(reinterpret_cast<const char*>(body.data()), body.size());

  StringMap<std::string>& answers = code_ ? code_->answers : call_.client().answers;
  if (auto known = answers.find(question); known != answers.end()) {
    reply_.body.resize(known->second.size() / sizeof(capnp::word));
    copyBytes(reply_.body.data(), std::as_bytes(std::span(known->second)));
    return CUDA_SUCCESS;
  }
  const std::uint64_t revision = code_ ? code_->revision : 0;
  FARGPU_CHECK(ask());
  if (code_ && code_->revision != revision) return CUDA_SUCCESS;  // Another thread changed a setting meanwhile.
  if (answers.size() >= kMaxAnswers) answers.clear();
  answers[question].assign(reinterpret_cast<const char*>(reply_.body.data()), reply_.body.size() * sizeof(capnp::word));
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
