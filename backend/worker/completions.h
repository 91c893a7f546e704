#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "backend/worker/device_output.h"
#include "backend/worker/device_rows.h"
#include "transport/base/range_map.h"

namespace fargpu::worker {

// Watches work that the program did not wait for: recorded events, and copies through staging memory.
// It polls events, because host functions run one at a time and are skipped after a fault.
class Completions {
 public:
  Completions(const Driver& driver, Outbox& outbox, DeviceOutput& output)
      : driver_(driver), outbox_(outbox), output_(output) {}

  CUresult record(const wire::RequestHeader& request, wire::Id id, CUevent event, CUstream stream, unsigned flags);

  // Before the event is destroyed.
  void forgetEvent(wire::Id id);

  // Starts a copy into pinned staging memory, to be sent when it is done. False if there is no room for it.
  CuResult<bool> stageDownload(const wire::RequestHeader& request, const DeviceRows& from);

  // The same for an upload, whose bytes are set aside first.
  CuResult<bool> stageUpload(const wire::RequestHeader& request, const DeviceRows& to, std::size_t offset, Bytes bytes);

  // A download that was sent some other way, and that later replies must wait behind.
  void noteDownloadSent();

  // Finishes the current context's copies and drops what we keep for it, before it is destroyed.
  void closeContext(wire::Id context);

  // Reports all that has finished. Returns how far the bulk lane must be read before the program may learn of that.
  std::uint64_t settle();

  // The same, unless another thread is at it. Returns whether there was news.
  bool trySettle();

  bool watching() const { return watching_ > 0; }

 private:
  struct Watch {
    wire::RequestHeader request;
    std::uint64_t serial = 0;
    CUevent event = nullptr;
    wire::Id eventId = 0;  // Of the program's event; 0 for a copy, which has one of ours.
    MutableBytes staged;
    bool download = false;
    CUresult result = CUDA_SUCCESS;
  };
  struct Staging {
    void* memory = nullptr;
    RangeAllocator space;
    std::vector<CUevent> spareEvents;
    std::size_t copies = 0;
  };

  void watch(Watch watch);
  bool isStale(const Watch& watch) const;
  std::vector<Watch> collectFinished();
  bool report();
  void sendDownload(const Watch& download);
  void release(const Watch& copy);
  template <typename Start>
  CuResult<bool> stage(const wire::RequestHeader& request, std::size_t size, CUstream stream, Start start);
  CuResult<Watch> reserve(const wire::RequestHeader& request, std::size_t size);

  const Driver& driver_;
  Outbox& outbox_;
  DeviceOutput& output_;
  std::atomic<std::size_t> watching_ = 0;
  std::atomic<std::uint64_t> bulkPosition_ = 0;

  std::mutex reporting_;  // Held from collecting to sending, so that news leaves in order. Taken before `mutex_`.
  std::mutex mutex_;      // Guards the rest.
  std::map<std::pair<wire::Id, wire::Id>, std::deque<Watch>> byStream_;
  std::unordered_map<wire::Id, std::uint32_t> lastRecords_;  // Event to ticket.
  std::map<wire::Id, Staging> staging_;
  std::uint64_t serial_ = 0;
};

}  // namespace fargpu::worker
