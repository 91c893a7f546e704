#include "driver-shim/core/transfer.h"

#include "api/entries.h"
#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

using wire::Rows;

// Threads take turns at the bulk lane in pieces of this size.
constexpr std::size_t kPieceBytes = 16 * kMiB;

enum class Ending : std::uint8_t { kNone, kOnWorker, kHere };

// A kernel may follow any address that reaches device memory.
CUresult exposePointers(Call& call, Bytes bytes, std::uint64_t destination) {
  const std::size_t skew = (8 - destination % 8) % 8;
  return call.client().mirrors.expose(call, bytes.subspan(std::min(skew, bytes.size())));
}

CUresult uploadPiece(Call& call, const Ref<Stream>& stream, const Rows& to, std::size_t offset, Bytes piece,
                     Return when, Ending ending) {
  FARGPU_CHECK(exposePointers(call, piece, to.address + offset));
  Request request(call, wire::Message::UPLOAD, piece);
  auto body = request.body<wire::Upload>();
  wire::write(body.initTo(), to);
  body.setOffset(offset);
  body.setFinish(ending != Ending::kNone);
  request.uses(stream);
  if (when == Return::kWhenDone) request.finishesItself();
  if (ending == Ending::kOnWorker) request.barrier();
  if (ending == Ending::kHere) request.observes();
  return ending == Ending::kHere ? request.ask() : request.queue();
}

// The bytes of `rows` as the wire carries them. They are gathered in `packed` only if they do not lie so already.
Bytes pieceOf(const Rows& rows, std::size_t offset, std::size_t size, std::vector<std::byte>& packed) {
  if (rows.contiguous()) return bytesAt(reinterpret_cast<void*>(rows.address + offset), size);
  packed.resize(size);
  rows.forEachStretch(
      offset, size, [&](void* row, std::size_t done, std::size_t length) { std::memcpy(&packed[done], row, length); });
  return packed;
}

CUresult checkDevice(Call& call, const Rows& rows) {
  const auto extent = rows.extent();
  const bool known = extent && (rows.array != 0 || call.client().memory.findWhole(rows.address, *extent) != nullptr ||
                                call.client().mirrors.find(rows.address) != nullptr);
  return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// CUDA refuses a host range that holds device memory, or runs off the end of a pinned block.
CUresult checkHost(Call& call, const Rows& rows) {
  const auto extent = rows.extent();
  if (rows.address == 0 || !extent) return CUDA_ERROR_INVALID_VALUE;
  AddressSpace& memory = call.client().memory;
  const auto* known = memory.find(rows.address);
  const bool fits = known == nullptr || known->value.clashes ||
                    (known->value.onHost() && memory.find(rows.address, *extent) != nullptr);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult awaitStreamsOutsideCaptures(Call& call, Id id) {
  FARGPU_LET(context, call.context(handleOf<CUcontext>(id)));
  const std::vector<Ref<Stream>> busy = context->busyStreams;
  const bool legacyIsBarred = std::any_of(call.client().captures.begin(), call.client().captures.end(),
                                          [&](const Ref<Capture>& each) { return each->hasBlockingStream; });
  for (const Ref<Stream>& stream : busy) {
    if (stream->capture() != nullptr || (stream->id == 0 ? legacyIsBarred : !call.client().find<CUstream>(stream->id)))
      continue;
    const CUresult result = call.within(*context, [&] {
      return remote::cuStreamSynchronize(call, stream->id != 0 ? handleOf<CUstream>(stream->id) : CU_STREAM_LEGACY);
    });
    if (result != CUDA_ERROR_INVALID_HANDLE) FARGPU_CHECK(result);  // Another thread may have destroyed it meanwhile.
  }
  return CUDA_SUCCESS;
}

void sendDeferred(Call& call, std::uint64_t gate, const Rows& from, std::size_t offset, std::size_t size) {
  std::vector<std::byte> packed;
  for (std::size_t done = 0; done < size; done += wire::kMaxInlinePayload) {
    const Bytes piece = pieceOf(from, offset + done, std::min(wire::kMaxInlinePayload, size - done), packed);
    Request request(call, wire::Message::RESUME, piece);  // The bulk lane may be held up behind this very copy.
    auto body = request.body<wire::Resume>();
    body.setGate(gate);
    body.setOffset(done);
    body.setMore(true);
    request.urgent();
    if (request.queue() != CUDA_SUCCESS) return;
  }
}

}  // namespace

CUresult awaitDownloadsInto(Call& call, const Rows& rows) {
  return call.await([&] { return !call.session().downloads().overlap(rows); });
}

CUresult awaitStream(Call& call, CUstream handle) {
  FARGPU_LET(stream, call.stream(handle));
  Context& context = *stream->context;
  if (call.client().knownDone(*stream) && !context.settledByQuery) return context.takeFailure(stream.get());
  return remote::cuStreamSynchronize(call, handle);
}

CUresult waitUnasked(Call& call, const std::function<CUresult(bool)>& wait) {
  Client& client = call.client();
  FARGPU_CHECK(call.await([&] { return client.capturesBeginning == 0; }));
  ++client.waitsOfOurOwn;
  const auto done = kj::defer([&] {
    --client.waitsOfOurOwn;
    if (client.capturesWaiting > 0) client.session.notify();
  });
  return wait(client.captures.empty());
}

// If the session is lost, nothing more will be written.
CUresult awaitUsersOf(Call& call, Id context, const Rows& host) {
  Client& client = call.client();
  const CUresult result = waitUnasked(call, [&](bool whole) {
    return whole ? front::cuCtxSynchronize_v2(call, handleOf<CUcontext>(context))
                 : awaitStreamsOutsideCaptures(call, context);
  });
  awaitDownloadsInto(call, host);
  call.await([&] { return !client.callbacks.reads({host.address, host.width}); });
  return result;
}

CUresult upload(Call& call, const Ref<Stream>& stream, const Rows& to, const Rows& from, Return when) {
  FARGPU_CHECK(checkDevice(call, to));
  FARGPU_CHECK(checkHost(call, from));
  FARGPU_CHECK(awaitDownloadsInto(call, from));

  // A blocking copy tells the program that earlier work is done. With none outstanding there is nothing to tell, and
  // it is enough that the worker finishes the copy before it goes on.
  const Ending ending = when != Return::kWhenDone                                ? Ending::kNone
                        : stream->context->idle() && !call.client().sharesMemory ? Ending::kOnWorker
                                                                                 : Ending::kHere;
  const std::size_t size = from.bytes();
  std::vector<std::byte> packed;
  if (wire::laneFor(size) == kControlLane)
    return uploadPiece(call, stream, to, 0, pieceOf(from, 0, size, packed), when, ending);
  call.session().expectCopy(size);
  for (std::size_t done = 0; done < size; done += kPieceBytes) {
    const Bytes piece = pieceOf(from, done, std::min(kPieceBytes, size - done), packed);
    FARGPU_CHECK(uploadPiece(call, stream, to, done, piece, when, Ending::kNone));
  }
  return ending == Ending::kNone ? CUDA_SUCCESS : uploadPiece(call, stream, to, size, {}, when, ending);
}

CUresult uploadInOrder(Call& call, const Ref<Stream>& stream, const Rows& to, const Rows& from) {
  FARGPU_CHECK(checkDevice(call, to));
  FARGPU_CHECK(checkHost(call, from));
  Callbacks& callbacks = call.client().callbacks;
  std::vector<std::byte> packed;
  for (std::size_t offset = 0; offset < from.bytes(); offset += wire::kMaxDeferredBytes) {
    const std::size_t size = std::min(wire::kMaxDeferredBytes, from.bytes() - offset);
    FARGPU_CHECK(exposePointers(call, pieceOf(from, offset, size, packed), to.address + offset));
    const auto send = [=](Call& own, const Callback::Invocation& due) {
      sendDeferred(own, due.gate, from, offset, size);
    };
    const Ref<Callback> callback = callbacks.add(call, {Callback::Kind::kUpload, stream->context->id, send});
    callback->source = {from.address, from.extent().value_or(0)};

    Request request(call, wire::Message::UPLOAD);
    auto body = request.body<wire::Upload>();
    wire::write(body.initTo(), to);
    body.setOffset(offset);
    body.setCallback(callback->id);
    callback->ticket = request.ticket();
    body.setSize(size);
    request.uses(stream);
    const CUresult result = request.queue();
    if (result != CUDA_SUCCESS) callbacks.remove(callback->id);
    FARGPU_CHECK(result);
  }
  return CUDA_SUCCESS;
}

CUresult download(Call& call, const Ref<Stream>& stream, const Rows& to, const Rows& from, Return when) {
  FARGPU_CHECK(checkDevice(call, from));
  FARGPU_CHECK(checkHost(call, to));

  // Downloads on one lane arrive in order, but one lane can overtake the other.
  const LaneIndex otherLane = wire::laneFor(to.bytes()) == kBulkLane ? kControlLane : kBulkLane;
  FARGPU_CHECK(call.await([&] { return !call.session().downloads().overlap(to, otherLane); }));

  Request request(call, wire::Message::DOWNLOAD);
  wire::write(request.body<wire::Download>().initFrom(), from);
  request.uses(stream);
  request.downloadsTo(to);
  call.session().expectCopy(to.bytes());
  const bool pinned = call.client().memory.findPinned(reinterpret_cast<void*>(to.address)) != nullptr;
  if (when == Return::kWhenDone || call.client().launchBlocking || (when == Return::kWhenQueued && !pinned)) {
    request.observes();
    return request.ask();
  }
  FARGPU_CHECK(request.queue());
  call.client().service.wake();
  return CUDA_SUCCESS;
}

CUresult copyOnDevice(Call& call, const Ref<Stream>& stream, const Rows& to, const Rows& from) {
  FARGPU_CHECK(checkDevice(call, to));
  FARGPU_CHECK(checkDevice(call, from));
  Request request(call, wire::Message::COPY);
  auto body = request.body<wire::Copy>();
  wire::write(body.initTo(), to);
  body.setFrom(from.address);
  body.setFromPitch(from.pitch);
  request.uses(stream);
  return request.queue();
}

}  // namespace fargpu::shim
