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

  void post(Notice notice, Bytes body = {}, LaneIndex lane = kControlLane) {
    postInPlace(notice, body.size(), lane, [&](MutableBytes place) {
      copyBytes(place.data(), body);
      return CUDA_SUCCESS;
    });
  }

  // `fill` writes the body where it will be sent from. Nothing is sent if it fails.
  template <typename Fill>
  CUresult postInPlace(Notice notice, std::size_t size, LaneIndex lane, Fill fill) {
    notice.bodyBytes = static_cast<std::uint32_t>(size);
    const std::lock_guard lock(mutexes_[lane]);
    Port& port = endpoint_[lane];
    endpoint_.await([&] { return port.space().size() >= notice.frameBytes(); });
    const MutableBytes frame = port.space();
    FARGPU_CHECK(fill(frame.subspan(sizeof notice, size)));
    copyBytes(frame.data(), bytesOf(notice));
    port.commit(notice.frameBytes());
    return CUDA_SUCCESS;
  }

  // The next bytes of a download whose whole size is `total`.
  void postData(std::uint32_t ticket, std::size_t total, Bytes bytes) {
    while (!bytes.empty()) {
      const Bytes chunk = bytes.first(std::min(wire::kChunkBytes, bytes.size()));
      post({.kind = Notice::Kind::kData, .ticket = ticket}, chunk, wire::laneFor(total));
      bytes = bytes.subspan(chunk.size());
    }
  }

  std::uint64_t bulkPosition() { return endpoint_[kBulkLane].written(); }

 private:
  Endpoint& endpoint_;
  std::array<std::mutex, kLaneCount> mutexes_;
};

}  // namespace fargpu::worker
