#include "backend/worker/completions.h"

#include <thread>

#include "backend/worker/job.h"

namespace fargpu::worker {
namespace {

constexpr std::size_t kStagingBytes = 32 * kMiB;  // For each context that needs any.
constexpr std::size_t kStagingAlignment = 256;
constexpr CUresult kNoStaging = CUDA_ERROR_OUT_OF_MEMORY, kNoRoom = CUDA_ERROR_NOT_READY;

CuResult<bool> wasStaged(CUresult result) {
  if (result == kNoStaging || result == kNoRoom) return false;
  FARGPU_CHECK(result);
  return true;
}

}  // namespace

void Completions::watch(Watch watch) {
  const std::lock_guard lock(mutex_);
  watch.serial = ++serial_;
  if (watch.eventId != 0) lastRecords_[watch.eventId] = watch.request.ticket;
  byStream_[{watch.request.context, watch.request.stream}].push_back(watch);
  ++watching_;
}

CUresult Completions::record(const wire::RequestHeader& request, wire::Record::Reader in, CUevent event,
                             CUstream stream) {
  const wire::Id id = in.getEvent();
  const unsigned flags = in.getFlags();
  const bool watched = !in.getUnwatched();
  if (!watched) forgetEvent(id);  // Asking about a captured event would spoil its capture.
  const CUresult result =
      flags == 0 ? driver_.cuEventRecord(event, stream) : driver_.cuEventRecordWithFlags(event, stream, flags);
  // Even on failure, or the program would poll for ever.
  if (watched) watch({.request = request, .event = event, .eventId = id, .since = in.getSince()});
  if (watched && in.getTimed() && result == CUDA_SUCCESS) {
    const std::lock_guard lock(mutex_);
    timed_[id] = {event, request.context};
  }
  return result;
}

void Completions::forgetEvent(wire::Id id) {
  const std::lock_guard lock(mutex_);
  lastRecords_.erase(id);
  timed_.erase(id);
}

CuResult<Completions::Watch> Completions::reserve(const wire::RequestHeader& request, std::size_t size) {
  const std::lock_guard lock(mutex_);
  Staging& staging = staging_[request.context];
  if (staging.memory == nullptr && size > 0) {
    const auto isFree = [](const auto& each) { return each.second.counted && each.second.counted->amount() == 0; };
    const bool further = std::any_of(staging_.begin(), staging_.end(), isFree);  // Like contexts, the first is free.
    std::shared_ptr<Counted> counted = Counted::take(quota_, kPinnedMemory, further ? kStagingBytes : 0);
    if (!counted || driver_.cuMemHostAlloc(&staging.memory, kStagingBytes, 0) != CUDA_SUCCESS) return kNoStaging;
    staging.counted = std::move(counted);
    staging.space.give(reinterpret_cast<std::uint64_t>(staging.memory), kStagingBytes);
  }
  if (staging.spareEvents.empty()) {
    CUevent event = nullptr;
    FARGPU_CHECK(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    staging.spareEvents.push_back(event);
  }
  const auto place = size > 0 ? staging.space.take(roundUp(size, kStagingAlignment)) : std::uint64_t{0};
  if (!place) return kNoRoom;
  const Watch copy{
      .request = request, .event = staging.spareEvents.back(), .staged = {reinterpret_cast<std::byte*>(*place), size}};
  staging.spareEvents.pop_back();
  ++staging.copies;
  return copy;
}

void Completions::release(const Watch& copy) {
  if (copy.callback != 0) gates_.expectUpload(copy.callback, {});
  const std::lock_guard lock(mutex_);
  Staging& staging = staging_[copy.request.context];
  if (!copy.staged.empty())
    staging.space.give(reinterpret_cast<std::uint64_t>(copy.staged.data()),
                       roundUp(copy.staged.size(), kStagingAlignment));
  staging.spareEvents.push_back(copy.event);
  --staging.copies;
}

template <typename Start>
CUresult Completions::stage(const wire::RequestHeader& request, std::size_t size, CUstream stream, Start start) {
  if (size > kStagingBytes) return kNoRoom;
  FARGPU_LET(copy, reserve(request, size));
  CUresult result = start(copy);
  if (result == CUDA_SUCCESS) result = driver_.cuEventRecord(copy.event, stream);
  if (result == CUDA_SUCCESS) {
    watch(copy);
  } else {
    release(copy);
  }
  return result;
}

CuResult<bool> Completions::stageDownload(const wire::RequestHeader& request, const DeviceRows& from) {
  return wasStaged(stage(request, from.rows.bytes(), from.stream, [&](Watch& copy) {
    copy.download = true;
    return from.read(0, copy.staged);
  }));
}

CuResult<bool> Completions::stageUpload(const wire::RequestHeader& request, const DeviceRows& to, std::size_t offset,
                                        Bytes bytes) {
  return wasStaged(stage(request, bytes.size(), to.stream, [&](const Watch& copy) {
    copyBytes(copy.staged.data(), bytes);
    return to.write(offset, copy.staged);
  }));
}

CUresult Completions::deferUpload(const wire::RequestHeader& request, const DeviceRows& to, std::size_t offset,
                                  std::size_t size, std::uint32_t callback) {
  const auto fetchInto = [&](MutableBytes buffer) {
    gates_.expectUpload(callback, buffer);
    return driver_.cuLaunchHostFunc(to.stream, Gates::hold, reinterpret_cast<void*>(std::uintptr_t{callback}));
  };
  const auto start = [&](Watch& copy) {
    copy.callback = callback;
    FARGPU_CHECK(fetchInto(copy.staged));
    return to.write(offset, copy.staged);
  };
  CUresult result = kNoRoom;
  while ((result = stage(request, size, to.stream, start)) == kNoRoom)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  if (result != kNoStaging) return result;

  // The driver reads pageable memory at the call, so the bytes must be here first.
  std::vector<std::byte> pageable(size);
  result = fetchInto(pageable);
  if (result == CUDA_SUCCESS) result = driver_.cuStreamSynchronize(to.stream);
  gates_.expectUpload(callback, {});
  return result != CUDA_SUCCESS ? result : to.write(offset, pageable);
}

CUresult Completions::endHoldAfter(const wire::RequestHeader& request, std::uint32_t hold, CUstream stream) {
  const CUresult result = stage(request, 0, stream, [&](Watch& marker) {
    marker.hold = hold;
    return CUDA_SUCCESS;
  });
  if (result != CUDA_SUCCESS) endHold(hold);
  return result;
}

void Completions::endHold(std::uint32_t hold) {
  mirrors_.endHold(hold);
  outbox_.post({.kind = Notice::Kind::kHoldEnded, .ticket = hold});
}

void Completions::noteDownloadSent() {
  const std::uint64_t position = outbox_.bulkPosition();
  for (std::uint64_t seen = bulkPosition_; seen < position && !bulkPosition_.compare_exchange_weak(seen, position);) {
  }
}

bool Completions::isStale(const Watch& watch) const {
  if (watch.eventId == 0) return false;
  const auto last = lastRecords_.find(watch.eventId);
  return last == lastRecords_.end() || last->second != watch.request.ticket;
}

// If the earlier event has been recorded again since, the program knows, and ignores this.
float Completions::timeOf(const Watch& finished) const {
  const auto since = timed_.find(finished.since);
  if (since == timed_.end() || finished.result != CUDA_SUCCESS) return -1;
  float milliseconds = 0;
  CUresult result = driver_.cuEventElapsedTime_v2(&milliseconds, since->second.first, finished.event);
  if (result == CUDA_ERROR_NOT_SUPPORTED)
    result = driver_.cuEventElapsedTime(&milliseconds, since->second.first, finished.event);
  return result == CUDA_SUCCESS ? milliseconds : -1;
}

// Passes repeat until one finds nothing: work seen finished may have waited for work in a stream looked at earlier.
std::vector<Completions::Watch> Completions::collectFinished() {
  const std::lock_guard lock(mutex_);
  std::vector<Watch> finished;
  for (std::size_t before = SIZE_MAX; before != finished.size();) {
    before = finished.size();
    for (auto stream = byStream_.begin(); stream != byStream_.end();) {
      std::deque<Watch>& watches = stream->second;
      for (; !watches.empty(); watches.pop_front()) {
        Watch& first = watches.front();
        if (isStale(first)) {
          --watching_;
          continue;
        }
        first.result = driver_.cuEventQuery(first.event);
        if (first.result == CUDA_ERROR_NOT_READY) break;
        first.milliseconds = timeOf(first);
        lastRecords_.erase(first.eventId);
        finished.push_back(first);
      }
      stream = watches.empty() ? byStream_.erase(stream) : std::next(stream);
    }
  }
  std::sort(finished.begin(), finished.end(), [](const Watch& a, const Watch& b) { return a.serial < b.serial; });
  return finished;
}

void Completions::sendDownload(Watch& download) {
  if (!std::exchange(download.download, false) || download.result != CUDA_SUCCESS) return;
  outbox_.postData(download.request.ticket, download.staged.size(), download.staged);
  if (wire::laneFor(download.staged.size()) == kBulkLane) noteDownloadSent();
}

// Each kind of news may vouch for the kinds that are looked for after it, so it is sent after them.
bool Completions::report(bool observed) {
  const std::vector<Gates::Due> callbacks = gates_.takeDue();
  std::vector<Watch> finished = std::exchange(foundLate_, {});
  std::ranges::copy(collectFinished(), std::back_inserter(finished));
  // A flag may vouch for a download that ended only just before it was read. All else that is found then must wait
  // for the next comparison.
  const auto sendDownloadsBeforeFlags = [&] {
    foundLate_ = collectFinished();
    for (std::vector<Watch>* watches : {&finished, &foundLate_}) {
      for (Watch& each : *watches) sendDownload(each);
    }
    return bulkPosition_.load();
  };
  const auto reveals = [](const Watch& each) {
    return each.eventId != 0 || each.hold != 0 || each.result != CUDA_SUCCESS;
  };
  if (observed || !callbacks.empty() || std::any_of(finished.begin(), finished.end(), reveals)) {
    mirrors_.sendChanges(std::ref(sendDownloadsBeforeFlags));
  } else {
    mirrors_.exchange(std::ref(sendDownloadsBeforeFlags));
  }

  std::vector<wire::Completion> events;
  for (Watch& each : finished) {
    if (each.result != CUDA_SUCCESS) {
      output_.forwardAll();  // Once it knows of a fault, the program asks us nothing more.
      outbox_.post(noticeAbout(each.request, Notice::Kind::kFailure, each.result));
    }
    if (each.eventId != 0) {
      events.push_back({each.eventId, each.request.ticket, each.milliseconds});
      continue;
    }
    sendDownload(each);
    if (each.hold != 0) endHold(each.hold);
    release(each);
  }
  for (Bytes left = std::as_bytes(std::span(events)); !left.empty();) {
    const Bytes part = left.first(std::min(left.size(), wire::kMaxNoticeBody / sizeof events[0] * sizeof events[0]));
    outbox_.post({.kind = Notice::Kind::kCompleted, .bulkPosition = bulkPosition_}, part);
    left = left.subspan(part.size());
  }
  if (!callbacks.empty()) output_.forwardPrinted();
  for (const Gates::Due& each : callbacks) {
    outbox_.post({.kind = Notice::Kind::kCallback,
                  .result = each.status,
                  .ticket = each.callback,
                  .bulkPosition = bulkPosition_},
                 each.body);
  }
  watching_ -= finished.size();  // Only now, so that settle() cannot skip news that is still being sent.
  return !finished.empty() || !callbacks.empty();
}

std::uint64_t Completions::settle(bool observe) {
  if (watching_ > 0 || (observe && mirrors_.holding())) {
    const std::lock_guard lock(reporting_);
    report(observe);
  }
  return bulkPosition_;
}

bool Completions::trySettle() {
  const std::unique_lock lock(reporting_, std::try_to_lock);
  return lock.owns_lock() && report(false);
}

void Completions::closeContext(wire::Id context) {
  std::unique_lock lock(mutex_);
  const bool copying = staging_[context].copies > 0;
  lock.unlock();
  if (copying) driver_.cuCtxSynchronize();

  const std::lock_guard reporting(reporting_);
  do {
    report(false);
  } while (!foundLate_.empty());
  lock.lock();
  std::erase_if(byStream_, [&](const auto& stream) {
    if (stream.first.first != context) return false;
    for (const Watch& each : stream.second) lastRecords_.erase(each.eventId);
    watching_ -= stream.second.size();
    return true;
  });
  std::erase_if(timed_, [&](const auto& each) { return each.second.second == context; });
  staging_.erase(context);  // Its memory and events go with the context.
}

}  // namespace fargpu::worker
