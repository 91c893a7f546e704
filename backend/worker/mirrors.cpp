#include "backend/worker/mirrors.h"

#include "backend/worker/bounds.h"

namespace fargpu::worker {
namespace {

wire::Span granulesOf(wire::Span span) {
  const std::uint64_t skew = span.address % wire::kWindowGranule;
  return {span.address - skew, roundUp(span.size + skew, wire::kWindowGranule)};
}

// Only these are mapped, so that a kernel which runs past a block faults as it would locally.
wire::Span pagesOf(wire::Span span) {
  const std::uint64_t page = ::getpagesize(), skew = span.address % page;
  return {span.address - skew, roundUp(span.size + skew, page)};
}

}  // namespace

CUresult Mirrors::prepareMover(CUcontext context) {
  std::unique_lock lock(mutex_);
  if (movers_.contains(context)) return CUDA_SUCCESS;
  lock.unlock();
  FARGPU_CHECK(driver_.cuCtxPushCurrent_v2(context));
  const CuResult<DeviceMover> mover = DeviceMover::create(driver_);
  driver_.cuCtxPopCurrent_v2(&context);
  FARGPU_TRY(mover);
  lock.lock();
  movers_.emplace(context, *mover);
  return CUDA_SUCCESS;
}

// The context whose mover reaches it; null if the CPU does. With `mutex_` held.
CUcontext Mirrors::routeTo(const Mirror& mirror) const {
  if (mirror.kind == Kind::VARIABLE) return movers_.empty() ? nullptr : movers_.begin()->first;
  return mirror.onDevice ? mirror.context : nullptr;
}

// With `mutex_` held.
template <typename Use>
CUresult Mirrors::withMover(CUcontext context, Use use) {
  const auto found = movers_.find(context);
  if (found == movers_.end()) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  FARGPU_CHECK(driver_.cuCtxPushCurrent_v2(context));
  const CUresult result = use(found->second);
  driver_.cuCtxPopCurrent_v2(&context);
  return result;
}

// Any of the program's GPUs may use managed memory, so each must be able to reach this one's.
CUresult Mirrors::mapOnDevice(wire::Span span, CUcontext context, CUdevice device) {
  int count = 0;
  FARGPU_CHECK(driver_.cuDeviceGetCount(&count));
  FARGPU_CHECK(prepareMover(context));
  std::vector<CUmemAccessDesc> access(count, {.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  for (int each = 0; each < count; ++each) access[each].location = {CU_MEM_LOCATION_TYPE_DEVICE, each};
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUmemGenericAllocationHandle memory = 0;
  FARGPU_CHECK(driver_.cuMemCreate(&memory, span.size, &properties, 0));
  const auto release = kj::defer([&] { driver_.cuMemRelease(memory); });

  ::munmap(reinterpret_cast<void*>(span.address), span.size);
  CUdeviceptr reserved = 0;
  FARGPU_CHECK(driver_.cuMemAddressReserve(&reserved, span.size, 0, span.address, 0));
  CUresult result =
      reserved == span.address ? driver_.cuMemMap(reserved, span.size, 0, memory, 0) : CUDA_ERROR_MAP_FAILED;
  if (result == CUDA_SUCCESS) {
    result = driver_.cuMemSetAccess(reserved, span.size, access.data(), access.size());
    const std::lock_guard lock(mutex_);
    if (result == CUDA_SUCCESS) result = withMover(context, [&](const DeviceMover& mover) { return mover.zero(span); });
    if (result != CUDA_SUCCESS) driver_.cuMemUnmap(reserved, span.size);
  }
  if (result != CUDA_SUCCESS) driver_.cuMemAddressFree(reserved, span.size);
  return result;
}

CUresult Mirrors::mapOnHost(wire::Span span) const {
  const wire::Span pages = pagesOf(span);
  void* const start = reinterpret_cast<void*>(pages.address);
  CUresult result =
      remap(pages.address, pages.size, PROT_READ | PROT_WRITE)
          ? driver_.cuMemHostRegister_v2(start, pages.size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)
          : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_SUCCESS) {
    CUdeviceptr onDevice = 0;
    result = driver_.cuMemHostGetDevicePointer_v2(&onDevice, start, 0);
    if (result == CUDA_SUCCESS && onDevice != pages.address) result = CUDA_ERROR_MAP_FAILED;
    if (result != CUDA_SUCCESS) driver_.cuMemHostUnregister(start);
  }
  if (result != CUDA_SUCCESS) remap(pages.address, pages.size, PROT_NONE);
  return result;
}

CUresult Mirrors::add(wire::Span span, Mirror mirror) {
  Result<Mapping> twin = Mapping::zeroed(span.size);
  if (!twin) return CUDA_ERROR_OUT_OF_MEMORY;
  mirror.twin = std::make_shared<Mapping>(std::move(*twin));
  const std::lock_guard lock(mutex_);
  if (mirrors_.overlaps(span.address, span.size)) return CUDA_ERROR_ALREADY_MAPPED;
  mirrors_.insert(span.address, span.size, std::move(mirror));
  return CUDA_SUCCESS;
}

// A managed block that device memory cannot hold lies in host memory, as CUDA's own would.
CUresult Mirrors::create(bool managed, wire::Span span, CUcontext context, CUdevice device,
                         const std::function<CuResult<std::shared_ptr<Counted>>(std::uint64_t)>& countPinned) {
  const std::lock_guard creating(creating_);
  const wire::Span taken = granulesOf(span);
  std::unique_lock lock(mutex_);
  if (mirrors_.overlaps(taken.address, taken.size)) return CUDA_ERROR_ALREADY_MAPPED;
  lock.unlock();
  const bool onDevice = managed && span == taken && mapOnDevice(span, context, device) == CUDA_SUCCESS;
  FARGPU_LET(pinned, countPinned(onDevice ? 0 : pagesOf(span).size));
  if (!onDevice) FARGPU_CHECK(mapOnHost(span));
  return add(span, {managed ? Kind::MANAGED : Kind::PINNED, onDevice, context, pinned});
}

CUresult Mirrors::createVariable(wire::Span span) {
  const std::lock_guard creating(creating_);
  hasVariables_ = true;
  for (CUcontext context : contexts_) FARGPU_CHECK(prepareMover(context));
  return add(span, {Kind::VARIABLE});
}

CUresult Mirrors::openContext(CUcontext context) {
  const std::lock_guard creating(creating_);
  contexts_.insert(context);
  return hasVariables_ ? prepareMover(context) : CUDA_SUCCESS;
}

CuResult<Mirrors::Kind> Mirrors::drop(wire::Span span) {
  std::unique_lock lock(mutex_);
  const Range* range = mirrors_.find(span.address);
  if (range == nullptr || wire::Span{range->base, range->size} != span) return CUDA_ERROR_INVALID_VALUE;
  const Mirror mirror = range->value;
  mirrors_.erase(span.address);
  lock.unlock();
  if (mirror.kind == Kind::VARIABLE) return mirror.kind;

  const wire::Span pages = pagesOf(span);
  CUcontext context = mirror.context;
  const bool entered = driver_.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS;
  if (mirror.onDevice) {
    driver_.cuMemUnmap(span.address, span.size);
    driver_.cuMemAddressFree(span.address, span.size);
  } else {
    driver_.cuMemHostUnregister(reinterpret_cast<void*>(pages.address));
  }
  if (entered) driver_.cuCtxPopCurrent_v2(&context);
  remap(pages.address, pages.size, PROT_NONE);
  return mirror.kind;
}

void Mirrors::closeContext(CUcontext context) {
  const std::lock_guard creating(creating_), lock(mutex_);
  contexts_.erase(context);
  movers_.erase(context);
}

CUresult Mirrors::apply(Bytes patch) {
  std::map<CUcontext, std::vector<wire::Run>> forDevice;
  const std::lock_guard lock(mutex_);
  for (Bytes left = patch; !left.empty();) {
    const wire::Run run = wire::takeRun(left);
    const Range* range = mirrors_.find(run.address, run.bytes.size());
    if (range == nullptr || run.bytes.empty()) return CUDA_ERROR_INVALID_VALUE;
    run.applyTo(range->value.twin->data() + (run.address - range->base), false);
    if (CUcontext context = routeTo(range->value)) {
      forDevice[context].push_back(run);
    } else {
      run.applyTo(reinterpret_cast<std::byte*>(run.address), true);
    }
  }
  for (const auto& each : forDevice) {
    const CUresult result =
        withMover(each.first, [&](const DeviceMover& mover) { return mover.apply(patch, each.second); });
    if (!isSticky(result)) FARGPU_CHECK(result);  // The program hears of a fault from its own calls.
  }
  return CUDA_SUCCESS;
}

bool Mirrors::hold(std::uint32_t id, Bytes spans) {
  const std::lock_guard lock(mutex_);
  if (spansHeld_ + spans.size() / sizeof(wire::Span) > kMaxHeldSpans) return false;
  for (; spans.size() >= sizeof(wire::Span); spans = spans.subspan(sizeof(wire::Span))) {
    const auto span = loadAt<wire::Span>(spans.data());
    if (span.size == 0 || mirrors_.find(span.address, span.size) == nullptr) continue;
    holds_[id].push_back(span);
    held_.add(span);
    ++spansHeld_;
  }
  holding_ = !held_.empty();
  return true;
}

void Mirrors::endHold(std::uint32_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto ended = holds_.extract(id)) {
    for (const wire::Span span : ended.mapped()) held_.remove(span);
    spansHeld_ -= ended.mapped().size();
  }
  holding_ = !held_.empty();
}

void Mirrors::send(bool onlyPinned, const SendDownloads& sendDownloads) {
  if (!holding_) return;
  const std::lock_guard lock(mutex_);
  std::uint64_t bulkPosition = 0;
  wire::PatchWriter writer([&](Bytes patch) {
    outbox_.post({.kind = Notice::Kind::kPatch, .bulkPosition = bulkPosition}, patch);
    return true;
  });
  const auto scan = [&](wire::Span span) {
    const Range* range = mirrors_.find(span.address, span.size);
    if (range == nullptr || (onlyPinned && range->value.kind != Kind::PINNED)) return;
    std::byte* twin = range->value.twin->data() + (span.address - range->base);
    CUcontext context = routeTo(range->value);
    if (context == nullptr) return writer.addChanges(span, reinterpret_cast<const std::byte*>(span.address), twin);
    withMover(context, [&](const DeviceMover& mover) {
      for (std::size_t done = 0; done < span.size; done += DeviceMover::kScratchBytes) {
        const wire::Span part{span.address + done, std::min(DeviceMover::kScratchBytes, span.size - done)};
        FARGPU_LET(bytes, mover.read(part));
        writer.addChanges(part, bytes, twin + done);
      }
      return CUDA_SUCCESS;
    });
  };
  writer.exchange(held_.merged(), scan, [&] { bulkPosition = sendDownloads(); });
}

void Mirrors::exchange(const SendDownloads& sendDownloads) {
  const auto now = Clock::now();
  if (!exchanging_ || now < nextExchange_) return;
  send(true, sendDownloads);
  nextExchange_ =
      now + std::max<Clock::duration>(wire::kTimeBetweenScans * (Clock::now() - now), std::chrono::microseconds(100));
}

}  // namespace fargpu::worker
