#include "driver-shim/core/mirrors.h"

#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"
#include "transport/base/log.h"

namespace fargpu::shim {
namespace {

void describe(wire::Mirror::Builder body, const Mirror& mirror) {
  body.setKind(mirror.kind);
  body.setAddress(mirror.device);
  body.setSize(mirror.size);
}

bool mayClash(const Effect& effect) { return effect.mirror && effect.mirror->overlapsAnother; }
std::uint64_t hostStart(const Effect& effect) {
  return effect.mirror->host + (effect.span.address - effect.mirror->device);
}

// Whether the worker has two copies of some bytes, of which one may change.
bool diverge(const Effect& a, const Effect& b) {
  return a.mirror != b.mirror && (a.writes || b.writes) && hostStart(a) < hostStart(b) + b.span.size &&
         hostStart(b) < hostStart(a) + a.span.size;
}

}  // namespace

Ref<Mirror> Mirrors::find(std::uint64_t deviceAddress) const {
  const auto* range = all_.find(deviceAddress);
  return range != nullptr ? range->value : nullptr;
}

std::vector<Ref<Mirror>> Mirrors::ownedBy(Id owner) const {
  std::vector<Ref<Mirror>> owned;
  for (const auto& [address, range] : all_) {
    if (range.value->context == owner || range.value->module == owner) owned.push_back(range.value);
  }
  return owned;
}

CuResult<Ref<Mirror>> Mirrors::create(Call& call, Mirror wanted) {
  if (Ref<Mirror> known = find(wanted.device)) return known;
  FARGPU_LET(context, wanted.context != 0 ? call.context(handleOf<CUcontext>(wanted.context)) : Ref<Context>{});
  Result<Mapping> twin = Mapping::zeroed(wanted.size);
  if (!twin) return CUDA_ERROR_OUT_OF_MEMORY;
  wanted.twin = std::make_unique<Mapping>(std::move(*twin));

  Request request(call, wire::Message::MIRROR);
  describe(request.body<wire::Mirror>(), wanted);
  if (context) request.uses(context);
  request.urgent();
  const CUresult result = request.ask();
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_ALREADY_MAPPED) return result;  // Another thread may be at it too.
  if (Ref<Mirror> known = find(wanted.device)) return known;
  auto made = std::make_shared<Mirror>(std::move(wanted));
  all_.insert(made->device, made->size, made);
  return made;
}

// The request follows any comparison that is under way, so its reply means that nothing reads the memory any more.
CUresult Mirrors::drop(Call& call, const Ref<Mirror>& mirror) {
  if (find(mirror->device) != mirror) return CUDA_SUCCESS;
  all_.erase(mirror->device);
  const auto [first, last] = pageable_.equal_range(mirror->host);
  const auto place = std::find_if(first, last, [&](const auto& each) { return each.second == mirror->device; });
  if (place != last) pageable_.erase(place);
  if (mirror->standingHold != 0) endHold(call, mirror->standingHold, nullptr);

  Request request(call, wire::Message::DROP_MIRROR);
  describe(request.body<wire::Mirror>(), *mirror);
  const CUresult result = request.ask();
  if (mirror->pageable || mirror->kind == Mirror::Kind::MANAGED)
    call.client().memory.giveToWindow(mirror->device, mirror->size);
  return result;
}

void Mirrors::dropUnusedPageable(Call& call) {
  std::vector<Ref<Mirror>> unused;
  for (const auto& [host, device] : pageable_) {
    if (all_.find(device)->value.use_count() == 1) unused.push_back(find(device));
  }
  for (const Ref<Mirror>& mirror : unused) {
    if (mirror.use_count() == 2) drop(call, mirror);  // Unless a graph has taken it up while we waited.
  }
}

void Mirrors::account(const Effect& effect, bool held) {
  const auto count = [held](auto& counter, std::uint64_t amount) {
    counter = held ? counter + amount : counter - amount;
  };
  count(gates_, effect.waitsForHost ? 1 : 0);
  if (!effect.mirror) return;
  held ? held_.add(effect.span) : held_.remove(effect.span);
  count(effect.mirror->writers, effect.writes ? 1 : 0);
  count(heldBytes_, effect.span.size);
  count(pinnedSpans_, effect.mirror->kind == Mirror::Kind::PINNED ? 1 : 0);
}

CuResult<std::uint32_t> Mirrors::hold(Call& call, std::vector<Effect> effects) {
  do {
    ++lastHold_;
  } while (lastHold_ == 0 || holds_.contains(lastHold_));
  const std::uint32_t id = lastHold_;
  std::vector<wire::Span> spans;
  for (const Effect& effect : effects) {
    account(effect, true);
    if (effect.mirror) spans.push_back(effect.span);
  }
  holds_[id] = std::move(effects);
  if (gates_ > 0) call.client().callbacks.expect();

  for (Bytes left = std::as_bytes(std::span(spans)); !left.empty();) {
    const Bytes part = left.first(std::min(left.size(), wire::kMaxInlinePayload));
    Request request(call, wire::Message::HOLD, part);
    request.body<wire::Hold>().setId(id);
    request.urgent();
    FARGPU_CHECK(request.queue());
    left = left.subspan(part.size());
  }
  return id;
}

CUresult Mirrors::endHold(Call& call, std::uint32_t id, const Ref<Stream>& after) {
  Request request(call, wire::Message::END_HOLD);
  auto body = request.body<wire::EndHold>();
  body.setId(id);
  body.setAfterStream(after != nullptr);
  if (after) {
    request.uses(after);
  } else {
    request.urgent();
    holdEnded(id);
  }
  return request.queue();
}

void Mirrors::holdEnded(std::uint32_t id) {
  const auto ended = holds_.extract(id);
  if (!ended) return;
  for (const Effect& effect : ended.mapped()) account(effect, false);
}

CUresult Mirrors::stand(Call& call, const Ref<Mirror>& mirror, std::uint64_t size) {
  if (size <= mirror->standingBytes) return CUDA_SUCCESS;
  FARGPU_LET(id, hold(call, {{mirror, {mirror->device, size}}}));
  const bool grows = size > mirror->standingBytes;  // Another thread may have asked for more meanwhile.
  if (grows) mirror->standingBytes = size;
  const std::uint32_t needless = grows ? std::exchange(mirror->standingHold, id) : id;
  return needless != 0 ? endHold(call, needless, nullptr) : CUDA_SUCCESS;
}

CuResult<Ref<Mirror>> Mirrors::mirrorBlock(Call& call, std::uint64_t deviceAddress) {
  if (Ref<Mirror> known = find(deviceAddress)) return known;
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.find(deviceAddress);
  if (range == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Mirror wanted{Mirror::Kind::PINNED, memory.hostAddressOf(range->base), range->base, range->size,
                range->value.context};
  wanted.readOnly = range->value.readOnly;
  const wire::Rows whole{wanted.host, wanted.size};
  FARGPU_CHECK(awaitDownloadsInto(call, whole));
  return create(call, std::move(wanted));
}

// A number may look like an address by chance, so failure is left for a kernel to meet.
CUresult Mirrors::exposeBlock(Call& call, std::uint64_t deviceAddress) {
  const CuResult<Ref<Mirror>> mirror = mirrorBlock(call, deviceAddress);
  if (mirror) {
    FARGPU_CHECK(stand(call, *mirror, (*mirror)->size));
  } else if (mirror.error() == CUDA_ERROR_OUT_OF_MEMORY) {
    log("the GPU host cannot pin a block that a kernel may use; if one does, it will fault. Copy it to the device "
        "first");
  } else {
    return call.session().lost() ? kSessionLost : CUDA_SUCCESS;
  }
  if (auto* range = call.client().memory.find(deviceAddress)) range->value.exposed = true;
  return CUDA_SUCCESS;
}

CUresult Mirrors::expose(Call& call, Bytes bytes) {
  std::vector<std::uint64_t> found;
  call.client().memory.findUnexposed(bytes, found);
  for (const std::uint64_t address : found) FARGPU_CHECK(exposeBlock(call, address));
  return CUDA_SUCCESS;
}

CuResult<Effect> Mirrors::reach(Call& call, wire::Span host, bool writes) {
  AddressSpace& memory = call.client().memory;
  if (const auto* range = memory.find(host.address); range != nullptr && range->value.onHost()) {
    const std::uint64_t address = memory.deviceAddressOf(host.address);
    if (memory.find(address, host.size) == nullptr) return CUDA_ERROR_INVALID_VALUE;
    FARGPU_LET(mirror, mirrorBlock(call, address));
    return Effect{mirror, {address, host.size}, writes};
  }

  Ref<Mirror> mirror;
  if (const auto after = pageable_.upper_bound(host.address); after != pageable_.begin())
    mirror = find(std::prev(after)->second);
  if (!mirror || host.size > mirror->size || host.address - mirror->host > mirror->size - host.size) {
    if (host.address == 0 || !isMapped(host.address, host.size)) return CUDA_ERROR_INVALID_VALUE;
    FARGPU_LET(context, call.context());
    FARGPU_LET(alias, memory.takeAlias(host.address, host.size));
    const auto made = create(call, {Mirror::Kind::PINNED, host.address, alias, host.size, context->ownerId(), 0, true});
    if (!made) memory.giveToWindow(alias, host.size);
    FARGPU_TRY(made);
    mirror = *made;
    for (auto each = pageable_.lower_bound(host.address - std::min(host.address, longestPageable_));
         each != pageable_.end() && each->first < host.address + host.size; ++each) {
      const Ref<Mirror> other = find(each->second);
      if (other->host + other->size > host.address) other->overlapsAnother = mirror->overlapsAnother = true;
    }
    longestPageable_ = std::max(longestPageable_, host.size);
    pageable_.emplace(host.address, alias);
  }
  // A later upload from pageable memory does not go through its mirror, and must wait for these bytes.
  return Effect{mirror, {mirror->device + (host.address - mirror->host), host.size}, writes, nullptr, writes};
}

// Stretches of pageable memory that overlap in part have separate mirrors, which must not be in use together.
CUresult Mirrors::keepApart(Call& call, const std::vector<Effect>& effects) {
  std::vector<Effect> pageable;
  std::copy_if(effects.begin(), effects.end(), std::back_inserter(pageable), mayClash);
  const auto clashes = [&](const std::vector<Effect>& others) {
    return std::any_of(others.begin(), others.end(), [&](const Effect& other) {
      return mayClash(other) &&
             std::any_of(pageable.begin(), pageable.end(), [&](const Effect& each) { return diverge(each, other); });
    });
  };
  if (pageable.empty()) return CUDA_SUCCESS;
  if (clashes(pageable))
    return unsupported("a graph whose copies overlap in part, in pageable memory", "pin or register that memory");
  return call.await([&] {
    return std::none_of(holds_.begin(), holds_.end(), [&](const auto& each) { return clashes(each.second); });
  });
}

CUresult Mirrors::during(Call& call, const Ref<Stream>& stream, std::vector<Effect> effects,
                         const std::function<CUresult()>& send) {
  if (stream->capture() != nullptr) {
    const Ref<GraphPart> graph = stream->capture()->graph;
    FARGPU_CHECK(send());
    for (Effect& effect : effects) call.client().effectsOf(graph->id).emplace(0, std::move(effect));
    return CUDA_SUCCESS;
  }
  std::erase_if(effects, [](const Effect& each) {
    return !each.waitsForHost &&
           (!each.mirror || each.span.address + each.span.size <= each.mirror->device + each.mirror->standingBytes);
  });
  if (effects.empty()) {
    FARGPU_CHECK(beforeWork(call));
    return send();
  }
  FARGPU_CHECK(keepApart(call, effects));
  FARGPU_LET(id, hold(call, std::move(effects)));
  CUresult result = beforeWork(call);
  if (result == CUDA_SUCCESS) result = send();
  call.waits = false;
  const CUresult ended = endHold(call, id, result == CUDA_SUCCESS ? stream : nullptr);
  return result != CUDA_SUCCESS ? result : ended;
}

}  // namespace fargpu::shim
