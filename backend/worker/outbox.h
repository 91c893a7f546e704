#pragma once

#include <mutex>

#include "transport/ring/endpoint.h"
#include "transport/wire/cuda_api.h"
#include "transport/wire/frame.h"

namespace fargpu::worker {

using Notice = wire::NoticeHeader;

// Writes notices for the program, from any thread. Waits while a lane is full.
class Outbox {
 public:
  explicit Outbox(Endpoint& endpoint) : endpoint_(endpoint) {}

  // `fill` writes the body where it will be sent from. Nothing is sent if it fails.
  template <typename Fill>
  CUresult post(LaneIndex lane, const Notice& notice, Fill&& fill) {
    const std::lock_guard lock(mutexes_[lane]);
    Port& port = endpoint_[lane];
    endpoint_.await([&] { return port.space().size() >= notice.frameBytes(); });
    std::byte* frame = port.space().data();
    copyBytes(frame, bytesOf(notice));
    FARGPU_CHECK(fill(frame + sizeof notice));
    port.commit(notice.frameBytes());
    return CUDA_SUCCESS;
  }

  void post(Notice notice, Bytes body = {}) {
    notice.bodyBytes = static_cast<std::uint32_t>(body.size());
    post(kControlLane, notice, [&](std::byte* place) {
      copyBytes(place, body);
      return CUDA_SUCCESS;
    });
  }

  // Sends a download in chunks. `fill(place, offset, size)` provides each.
  template <typename Fill>
  CUresult postData(std::uint32_t ticket, std::size_t size, Fill&& fill) {
    for (std::size_t offset = 0; offset < size; offset += wire::kChunkBytes) {
      const auto chunk = static_cast<std::uint32_t>(std::min(wire::kChunkBytes, size - offset));
      FARGPU_CHECK(post(wire::laneFor(size), {.kind = Notice::Kind::kData, .ticket = ticket, .bodyBytes = chunk},
                        [&](std::byte* place) { return fill(place, offset, chunk); }));
    }
    return CUDA_SUCCESS;
  }

  std::uint64_t bulkPosition() { return endpoint_[kBulkLane].written(); }

 private:
  Endpoint& endpoint_;
  std::array<std::mutex, kLaneCount> mutexes_;
};

}  // namespace fargpu::worker
