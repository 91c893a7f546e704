#include "backend/worker/lanes.h"

#include <sys/socket.h>

#include <semaphore>
#include <thread>

#include "transport/auth/lane.h"
#include "transport/base/local_socket.h"

namespace fargpu::worker {
namespace {

constexpr std::size_t kMaxHandshakes = 16;

}  // namespace

bool awaitsConnection(const Pump& pump) {
  if (pump.resumable() || pump.lastBreak() == Pump::Break::kMalformed) return pump.resumable();
  ::_exit(pump.lastBreak() == Pump::Break::kLeaseOver ? kClientAbsent : kProgramEnded);
}

// Anyone who saw the session's id can be sent here. So each connection has its own thread, and may fail; and when there
// are too many, the oldest is cut off.
void Lanes::accept(const std::function<void()>& inviteEnded) {
  std::counting_semaphore<kMaxHandshakes> places(kMaxHandshakes);
  for (;;) {
    LaneIndex lane{};
    auto fds = receivePacket(kLanesFd, mutableBytesOf(lane), kForever);
    if (!fds) ::_exit(kFailed);  // The listener has gone.
    if (lane == kInviteEnded) inviteEnded();
    if (fds->size() != 1 || lane >= kLaneCount) continue;
    if (const std::lock_guard lock(mutex_); shakingHands_.size() == kMaxHandshakes) {
      ::shutdown(shakingHands_.front(), SHUT_RDWR);
    }
    places.acquire();
    const std::lock_guard lock(mutex_);
    shakingHands_.push_back(fds->front().get());
    std::thread([this, lane, &places, socket = std::move(fds->front())]() mutable {
      handshake(lane, std::move(socket));
      places.release();
    }).detach();
  }
}

void Lanes::handshake(LaneIndex lane, Fd socket) {
  auto stream = std::make_unique<Stream>(std::move(socket));
  const Status accepted =
      acceptLane(*stream, setup_.sessionKey, setup_.cleartext, {.lane = lane, .channel = &endpoint_.channel()});
  const std::lock_guard lock(mutex_);
  std::erase(shakingHands_, stream->socket());
  if (!accepted) return;
  if (lane == kBulkLane) usage_.transport = stream->overTcp() ? Transport::kTcp : Transport::kRdma;
  pumps_[lane]->connect(std::move(stream));
  endpoint_[lane].ringBell();
}

}  // namespace fargpu::worker
