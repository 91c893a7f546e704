#include "driver-shim/core/kept_blocks.h"

#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

constexpr std::uint64_t kKeptInContext = 64 * kMiB;
constexpr std::uint64_t kKeptInPool = 256 * kMiB;  // Or its release threshold, which asks for just this.
constexpr std::size_t kRememberedSizes = 4096;
constexpr Clock::duration kKeptWhileIdle = std::chrono::seconds(1);
constexpr Clock::duration kKeptWhileBusy = std::chrono::seconds(30);  // A long step will want its blocks again.

// Whether work that is put in the stream now has nothing to wait for.
bool isClear(const Stream& stream) {
  const Context& context = *stream.context;
  if (stream.id == 0 || context.entangled) return context.idle();
  return !stream.busy && ((stream.flags & CU_STREAM_NON_BLOCKING) != 0 || !context.legacyStream->busy);
}

// Another thread may destroy it while a request waits.
bool stillExists(Client& client, const Stream& stream) {
  return stream.id == 0 ? stream.context->legacyStream.get() == &stream : client.find<CUstream>(stream.id) != nullptr;
}

}  // namespace

KeptBlocks::Kept KeptBlocks::remove(Shelf& shelf, std::vector<Kept>::iterator block) {
  Kept removed = std::move(*block);
  shelf.blocks.erase(block);
  bytes_[removed.owner] -= removed.size;
  if (bytes_[removed.owner] == 0) bytes_.erase(removed.owner);
  return removed;
}

// The newest first, so that those which are not needed grow old.
std::optional<std::uint64_t> KeptBlocks::take(Call& call, Id owner, std::uint64_t size, const Stream* stream) {
  if (call.session().lost()) return std::nullopt;
  const auto found = shelves_.find({owner, size});
  if (found == shelves_.end()) return std::nullopt;
  Shelf& shelf = found->second;
  shelf.askedAgain = true;
  const auto block = std::find_if(shelf.blocks.rbegin(), shelf.blocks.rend(), [&](const Kept& each) {
    return each.stream.get() == stream || (isClear(*each.stream) && each.context == stream->context);
  });
  if (block == shelf.blocks.rend()) return std::nullopt;
  return remove(shelf, std::prev(block.base())).address;
}

bool KeptBlocks::wants(Call& call, const AddressSpace::Range& block, const Context& context) {
  Client& client = call.client();
  if (client.sharesMemory || client.launchBlocking || context.entangled || client.session.lost() ||
      client.capturesBeginning > 0 || !client.captures.empty()) {
    return false;
  }
  const bool pooled = block.value.kind == Block::Kind::kPooled;
  const auto pool = client.pools.find(block.value.pool);
  if (pooled && pool == client.pools.end()) return false;
  if (shelves_.size() >= pruneAt_) {
    std::erase_if(shelves_, [](const auto& each) { return each.second.blocks.empty(); });
    pruneAt_ = shelves_.size() + kRememberedSizes;
  }
  const Id owner = pooled ? block.value.pool : block.value.context;
  const auto kept = bytes_.find(owner);
  return shelves_[{owner, block.size}].askedAgain &&
         (kept != bytes_.end() ? kept->second : 0) + block.size <=
             (pooled ? std::max(kKeptInPool, pool->second.releaseThreshold) : kKeptInContext);
}

void KeptBlocks::keep(Call& call, Kept block) {
  lastKept_ = block.since = Clock::now();
  bytes_[block.owner] += block.size;
  shelves_[{block.owner, block.size}].blocks.push_back(std::move(block));
  everKept_ = true;
  if (!std::exchange(watched_, true)) call.client().service.wake();
}

void KeptBlocks::release(Call& call, const Choice& chosen, Urgency urgency) {
  if (bytes_.empty()) return;
  Client& client = call.client();
  const bool mayWait = urgency == Urgency::kNow && !client.waitsForHost();
  const auto goes = [&](const Kept& each) {
    const bool mayFree = each.stream || mayWait || (each.context->idle() && client.captures.empty());
    return mayFree && chosen(each);
  };

  // A block stays on its shelf until there is room to send it, so that it cannot outlast its stream.
  std::vector<Ref<Stream>> finishing;
  for (std::pair<Id, std::uint64_t> from;;) {
    Request request(call, wire::Message::FREE);
    auto shelf = shelves_.lower_bound(from);
    while (shelf != shelves_.end() && std::ranges::none_of(shelf->second.blocks, goes)) ++shelf;
    if (shelf == shelves_.end()) break;
    from = shelf->first;
    const Kept block = remove(shelf->second, std::ranges::find_if(shelf->second.blocks, goes));
    auto body = request.body<wire::Free>();
    body.setAddress(block.address);
    body.setInStream(block.stream != nullptr);
    if (block.stream) {
      request.uses(block.stream);
      const bool clear = isClear(*block.stream);
      if (clear) request.finishesItself();
      if ((clear || mayWait) && std::ranges::count(finishing, block.stream) == 0) finishing.push_back(block.stream);
    } else {
      request.uses(block.context);
      request.barrier();
    }
    block.stream || block.context->idle() ? request.queue() : request.ask();
  }

  // A pool returns memory to the device at a synchronisation, which the program has already made.
  for (const Ref<Stream>& stream : finishing) {
    Request request(call, wire::Message::FINISH);
    if (!stillExists(client, *stream) || stream->capture() != nullptr) continue;
    if (!mayWait && !isClear(*stream)) continue;
    request.uses(stream);
    request.finishesItself();
    urgency == Urgency::kLater ? request.queue() : request.ask();
  }
}

void KeptBlocks::releaseAll(Call& call) {
  release(call, [](const Kept&) { return true; });
}

bool KeptBlocks::relieve(Call& call) {
  if (!std::exchange(everKept_, false)) return false;
  release(call, [](const Kept&) { return true; }, Urgency::kNow);
  everKept_ = !bytes_.empty();
  return true;
}

void KeptBlocks::sweep(Call& call) {
  if (!watched_) return;
  const auto now = Clock::now();
  if (now < nextSweep_) return;
  nextSweep_ = now + kKeptWhileIdle / 8;
  const auto isOld = [&](const Kept& each) {
    return now - each.since > (each.stream && each.stream->busy ? kKeptWhileBusy : kKeptWhileIdle);
  };
  release(call, isOld, Urgency::kLater);
  watched_ = !bytes_.empty() || now - lastKept_ < kKeptWhileIdle;
}

void KeptBlocks::forgetContext(Id context) {
  for (auto& [key, shelf] : shelves_) {
    for (std::size_t i = shelf.blocks.size(); i-- > 0;) {
      if (shelf.blocks[i].context->id == context) remove(shelf, shelf.blocks.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
}

std::uint64_t KeptBlocks::plainBytesOn(CUdevice device) const {
  std::uint64_t bytes = 0;
  for (const auto& [key, shelf] : shelves_) {
    for (const Kept& each : shelf.blocks) bytes += !each.stream && each.context->device == device ? each.size : 0;
  }
  return bytes;
}

}  // namespace fargpu::shim
