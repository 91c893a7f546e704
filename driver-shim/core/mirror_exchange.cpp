// The part of Mirrors that moves bytes.

#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

constexpr std::uint64_t kCheapScanBytes = 64 * kKiB;

// The program may have let go of memory that is not ours.
bool readable(const Mirror& mirror, wire::Span span) {
  return mirror.host == mirror.device || isMapped(mirror.host + (span.address - mirror.device), span.size);
}

// The first write to a forgotten page faults, which costs as much as several comparisons. So memory that is largely
// rewritten is left to count as written for that long.
bool hasSettled(Mirror& mirror) {
  constexpr unsigned kComparisonsInAFault = 8;
  if (std::exchange(mirror.changedBytes, 0) > mirror.standingBytes / kComparisonsInAFault)
    mirror.restlessFor = kComparisonsInAFault;
  if (mirror.restlessFor == 0) return true;
  --mirror.restlessFor;
  return false;
}

}  // namespace

CUresult Mirrors::scheduleScan(Call& call) {
  Session& session = call.session();
  const bool wasHolding = session.holding();
  active_ = true;
  call.client().service.wake();
  due_ = Due::kAll;
  session.setHolding(true);
  if (heldBytes_ <= kCheapScanBytes) return flush(call);
  if (!wasHolding && !session.downloads().empty()) session.notify();  // The service thread may be waiting for those.
  return CUDA_SUCCESS;
}

CUresult Mirrors::sendChanges(Call& call, Due due) {
  AddressSpace& memory = call.client().memory;
  std::vector<std::uint64_t> pointedTo;
  CUresult result = CUDA_SUCCESS;
  Ref<Mirror> mirror;
  wire::Span current;
  const auto send = [&](Bytes patch) {
    for (Bytes left = patch; !left.empty();) memory.findUnexposed(wire::takeRun(left).bytes, pointedTo);
    if (mirror) mirror->changedBytes += patch.size();
    Request request(call, wire::Message::PATCH, patch);
    request.urgent();
    result = request.queue();
    return result == CUDA_SUCCESS && mirror && readable(*mirror, current);
  };
  wire::PatchWriter writer(std::ref(send));
  const auto scan = [&](wire::Span span) {
    mirror = find(span.address);
    current = span;
    if (!mirror || result != CUDA_SUCCESS || (due == Due::kPinned && mirror->kind != Mirror::Kind::PINNED)) return;
    const std::uint64_t offset = span.address - mirror->device;
    if (span.size > mirror->size - offset || !readable(*mirror, span)) return;
    const auto compare = [&](wire::Span part) {
      const std::uint64_t at = part.address - mirror->device;
      if (result == CUDA_SUCCESS)
        writer.addChanges(part, reinterpret_cast<const std::byte*>(mirror->host + at), mirror->twin->data() + at);
    };
    if (!mirror->watched) return compare(span);
    std::ranges::for_each(writtenPages_.find(span, hasSettled(*mirror)), compare);
  };
  comparing_ = held_.merged();
  writer.exchange(comparing_, std::ref(scan));
  FARGPU_CHECK(result);

  const std::uint32_t before = lastHold_;
  for (const std::uint64_t address : pointedTo) {
    const auto* range = memory.find(memory.hostAddressOf(address));
    // A download into it may be among the requests that we are holding back, so we cannot wait for one.
    if (range != nullptr && !call.session().downloads().overlap({range->base, range->size}))
      FARGPU_CHECK(exposeBlock(call, address));
  }
  return pointedTo.empty() || lastHold_ == before ? CUDA_SUCCESS : sendChanges(call, due);
}

// One thread flushes at a time, and it also sends what others add while it waits for room.
CUresult Mirrors::flush(Call& call) {
  Session& session = call.session();
  if (flushing_ || !session.holding()) return CUDA_SUCCESS;
  flushing_ = true;
  const auto done = kj::defer([&] {
    flushing_ = false;
    session.setHolding(false);
    if (awaitingFlush_ > 0) session.notify();
  });
  while (due_ != Due::kNothing || session.heldBytes() > 0) {
    const std::vector<std::byte> frames = session.takeHeld();
    if (due_ != Due::kNothing) FARGPU_CHECK(sendChanges(call, std::exchange(due_, Due::kNothing)));
    FARGPU_CHECK(session.sendHeld(call.lock(), frames));
  }
  return CUDA_SUCCESS;
}

CUresult Mirrors::sendChangesNow(Call& call) {
  ++awaitingFlush_;
  const CUresult result = call.session().await(call.lock(), [&] { return !flushing_; });
  --awaitingFlush_;
  FARGPU_CHECK(result);
  FARGPU_CHECK(beforeWork(call));
  return flush(call);
}

std::optional<Clock::duration> Mirrors::tick(Call& call) {
  using namespace std::chrono_literals;
  flush(call);
  const bool wanted = pinnedSpans_ > 0 && call.client().anyBusy();
  if (std::exchange(exchanging_, wanted) != wanted) {
    Request request(call, wire::Message::EXCHANGE);
    request.body<wire::Exchange>().setOn(wanted);
    request.urgent();
    request.queue();
  }
  if (!wanted) return std::nullopt;

  const auto now = Clock::now();
  if (std::exchange(active_, false)) lastActive_ = now;
  if (now >= nextScan_ && !call.session().holding()) {
    const std::uint64_t sentBefore = call.session().nextTicket();
    due_ = Due::kPinned;
    call.session().setHolding(true);
    flush(call);
    active_ |= call.session().nextTicket() != sentBefore;
    nextScan_ = now + wire::kTimeBetweenScans * (Clock::now() - now);
  }
  return std::min<Clock::duration>((now - lastActive_) / 8, 20ms);
}

bool Mirrors::patched(Bytes patch) {
  bool clean = true;
  active_ = true;
  while (!patch.empty()) {
    const wire::Run run = wire::takeRun(patch);
    const Ref<Mirror> mirror = find(run.address);
    if (!mirror) continue;  // It is being dropped.
    const std::uint64_t offset = run.address - mirror->device;
    if (run.bytes.size() > mirror->size - offset) throw wire::Malformed("a patch runs past its block");
    std::byte* const twin = mirror->twin->data() + offset;
    auto* const memory = reinterpret_cast<std::byte*>(mirror->host + offset);
    if (mirror->kind != Mirror::Kind::PINNED && run.collides(memory, twin)) clean = false;
    run.applyTo(twin, false);
    mirror->changedBytes += run.bytes.size();
    const bool writable = !mirror->readOnly && (!mirror->pageable || mirror->writers > 0);
    if (writable && readable(*mirror, {run.address, run.bytes.size()})) run.applyTo(memory, true);
  }
  return clean;
}

}  // namespace fargpu::shim
