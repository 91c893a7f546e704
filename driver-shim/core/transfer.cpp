#include "driver-shim/core/transfer.h"

#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

// Threads take turns at the bulk lane in pieces of this size.
constexpr std::size_t kPieceBytes = 16 * kMiB;

enum class Ending : std::uint8_t { kNone, kOnWorker, kHere };

CUresult uploadPiece(Call& call, const Ref<Stream>& stream, CUdeviceptr to, Bytes piece, Return when, Ending ending) {
  Request request(call, wire::Message::UPLOAD, piece);
  auto body = request.body<wire::Upload>();
  body.setAddress(to);
  body.setFinish(ending != Ending::kNone);
  request.uses(stream);
  if (when == Return::kWhenDone) request.finishesItself();
  if (ending == Ending::kOnWorker) request.barrier();
  if (ending == Ending::kHere) request.observes();
  return ending == Ending::kHere ? request.ask() : request.queue();
}

// CUDA refuses a host range that holds device memory, or runs off the end of a pinned block.
CUresult checkRanges(Call& call, CUdeviceptr device, Bytes host) {
  const AddressSpace& memory = call.client().memory;
  const auto* known = memory.find(reinterpret_cast<std::uint64_t>(host.data()));
  const bool hostOk =
      known == nullptr || known->value.clashes || memory.findPinned(host.data(), host.size()) != nullptr;
  return host.data() != nullptr && hostOk && memory.findDevice(device, host.size()) != nullptr
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult awaitDownloadsInto(Call& call, Bytes range) {
  return call.await([&] { return !call.session().downloads().overlap(range); });
}

CUresult upload(Call& call, const Ref<Stream>& stream, CUdeviceptr to, Bytes from, Return when) {
  if (from.empty()) return CUDA_SUCCESS;
  FARGPU_CHECK(checkRanges(call, to, from));
  FARGPU_CHECK(awaitDownloadsInto(call, from));

  // A blocking copy tells the program that earlier work is done. With none outstanding there is nothing to tell, and
  // it is enough that the worker finishes the copy before it goes on.
  const Ending ending = when == Return::kWhenQueued ? Ending::kNone
                        : stream->context->idle()   ? Ending::kOnWorker
                                                    : Ending::kHere;
  if (wire::laneFor(from.size()) == kControlLane) return uploadPiece(call, stream, to, from, when, ending);
  for (std::size_t done = 0; done < from.size(); done += kPieceBytes) {
    const Bytes piece = from.subspan(done, std::min(kPieceBytes, from.size() - done));
    FARGPU_CHECK(uploadPiece(call, stream, to + done, piece, when, Ending::kNone));
  }
  return ending == Ending::kNone ? CUDA_SUCCESS : uploadPiece(call, stream, to, {}, when, ending);
}

CUresult download(Call& call, const Ref<Stream>& stream, MutableBytes to, CUdeviceptr from, Return when) {
  if (to.empty()) return CUDA_SUCCESS;
  FARGPU_CHECK(checkRanges(call, from, to));

  // Downloads on one lane arrive in order, but one lane can overtake the other.
  const LaneIndex otherLane = wire::laneFor(to.size()) == kBulkLane ? kControlLane : kBulkLane;
  FARGPU_CHECK(call.await([&] { return !call.session().downloads().overlap(to, otherLane); }));

  Request request(call, wire::Message::DOWNLOAD);
  auto body = request.body<wire::Download>();
  body.setAddress(from);
  body.setSize(to.size());
  request.uses(stream);
  request.downloadsTo(to);
  if (when == Return::kWhenDone || call.client().launchBlocking ||
      call.client().memory.findPinned(to.data()) == nullptr) {
    request.observes();
    return request.ask();
  }
  FARGPU_CHECK(request.queue());
  call.session().serveDownloads(call.process().mutex);
  return CUDA_SUCCESS;
}

CUresult copyOnDevice(Call& call, const Ref<Stream>& stream, CUdeviceptr to, CUdeviceptr from, std::size_t size) {
  if (size == 0) return CUDA_SUCCESS;
  const AddressSpace& memory = call.client().memory;
  if (memory.findDevice(to, size) == nullptr || memory.findDevice(from, size) == nullptr)
    return CUDA_ERROR_INVALID_VALUE;
  Request request(call, wire::Message::COPY);
  auto body = request.body<wire::Copy>();
  body.setTo(to);
  body.setFrom(from);
  body.setSize(size);
  request.uses(stream);
  return request.queue();
}

}  // namespace fargpu::shim
