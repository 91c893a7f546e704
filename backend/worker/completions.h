#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "backend/worker/device_output.h"
#include "backend/worker/device_rows.h"
#include "backend/worker/gates.h"
#include "backend/worker/mirrors.h"

namespace fargpu::worker {

// Watches work that the program did not wait for: recorded events, copies through staging memory, and holds.
// It polls events, because host functions run one at a time and are skipped after a fault.
class Completions {
 public:
  Completions(const Driver& driver, Outbox& outbox, DeviceOutput& output, Gates& gates, Mirrors& mirrors, Quota& quota)
      : driver_(driver), outbox_(outbox), output_(output), gates_(gates), mirrors_(mirrors), quota_(quota) {}

  CUresult record(const wire::RequestHeader& request, wire::Record::Reader in, CUevent event, CUstream stream);

  // Before the event is destroyed.
  void forgetEvent(wire::Id id);

  // Starts a copy into pinned staging memory, to be sent when it is done. False if there is no room for it.
  CuResult<bool> stageDownload(const wire::RequestHeader& request, const DeviceRows& from);

  // The same for an upload, whose bytes are set aside first.
  CuResult<bool> stageUpload(const wire::RequestHeader& request, const DeviceRows& to, std::size_t offset, Bytes bytes);

  // The same, but the program sends the bytes when the stream gets there. Waits for room.
  CUresult deferUpload(const wire::RequestHeader& request, const DeviceRows& to, std::size_t offset, std::size_t size,
                       std::uint32_t callback);

  // Ends the hold once the stream has got this far, or now if that cannot be watched.
  CUresult endHoldAfter(const wire::RequestHeader& request, std::uint32_t hold, CUstream stream);

  // A download that was sent some other way, and that later replies must wait behind.
  void noteDownloadSent();

  // Finishes the current context's copies and drops what we keep for it, before it is destroyed.
  void closeContext(wire::Id context);

  // Reports all that has finished. Returns how far the bulk lane must be read before the program may learn of that.
  // If the program is about to `observe` that work is done, mirrors are brought up to date too.
  std::uint64_t settle(bool observe);

  // The same, unless another thread is at it. Returns whether there was news.
  bool trySettle();

  bool watchingWork() const { return watching_ > 0 || gates_.anyDue(); }
  bool watching() const { return watchingWork() || mirrors_.exchanging(); }

 private:
  struct Watch {
    wire::RequestHeader request;
    std::uint64_t serial = 0;
    CUevent event = nullptr;
    wire::Id eventId = 0;  // Of the program's event; 0 for a copy or a hold, which has one of ours.
    wire::Id since = 0;
    float milliseconds = -1;
    std::uint32_t hold = 0;
    std::uint32_t callback = 0;
    MutableBytes staged;
    bool download = false;
    CUresult result = CUDA_SUCCESS;
  };
  struct Staging {
    void* memory = nullptr;
    std::shared_ptr<Counted> counted;
    RangeAllocator space;
    std::vector<CUevent> spareEvents;
    std::size_t copies = 0;
  };

  void watch(Watch watch);
  bool isStale(const Watch& watch) const;
  float timeOf(const Watch& finished) const;
  std::vector<Watch> collectFinished();
  bool report(bool observed);
  void endHold(std::uint32_t hold);
  void sendDownload(Watch& download);
  void release(const Watch& copy);
  template <typename Start>
  CUresult stage(const wire::RequestHeader& request, std::size_t size, CUstream stream, Start start);
  CuResult<Watch> reserve(const wire::RequestHeader& request, std::size_t size);

  const Driver& driver_;
  Outbox& outbox_;
  DeviceOutput& output_;
  Gates& gates_;
  Mirrors& mirrors_;
  Quota& quota_;
  std::atomic<std::size_t> watching_ = 0;
  std::atomic<std::uint64_t> bulkPosition_ = 0;

  std::mutex reporting_;  // Held from collecting to sending, so that news leaves in order. Taken before `mutex_`.
  std::vector<Watch> foundLate_;  // Guarded by `reporting_`.
  std::mutex mutex_;              // Guards the rest.
  std::map<std::pair<wire::Id, wire::Id>, std::deque<Watch>> byStream_;
  std::unordered_map<wire::Id, std::uint32_t> lastRecords_;           // Event to ticket.
  std::unordered_map<wire::Id, std::pair<CUevent, wire::Id>> timed_;  // Event to its handle and context.
  std::map<wire::Id, Staging> staging_;
  std::uint64_t serial_ = 0;
};

}  // namespace fargpu::worker
