#include "driver-shim/core/session.h"

#include <cstdio>

#include "transport/base/log.h"
#include "transport/wire/door.h"

namespace fargpu::shim {

using namespace std::chrono_literals;
using Kind = wire::NoticeHeader::Kind;

// A program that only queues calls must still hear of congestion and failures.
constexpr std::uint64_t kRequestsBetweenReads = 16;

Result<std::unique_ptr<Endpoint>> Session::openEndpoint() {
  FARGPU_LET(entry, wire::knock(wire::nodePath(), wire::Knock::Purpose::kSession));
  if (entry.fds.size() != 1 + kLaneCount)
    return Error{"the relay's rings did not arrive; is the open-file limit reached?"};
  FARGPU_LET(channel, Channel::map(entry.fds[0].get()));
  return std::make_unique<Endpoint>(std::move(channel), std::move(entry.fds[1]), std::move(entry.fds[2]));
}

void Session::sleep(Lock& lock, std::uint64_t seen, Clock::duration limit) {
  ++waiters_;
  lock.unlock();
  endpoint_->awaitChange(seen, limit);
  lock.lock();
  --waiters_;
  if (const auto line = progress_ ? progress_->update(counts(), Clock::now()) : std::nullopt) logLine(*line);
}

Progress::Counts Session::counts() {
  Port& bulk = (*endpoint_)[kBulkLane];
  return {bulk.written(), bulk.consumed(), sent_};
}

void Session::poll(Lock& lock) {
  // One look after a record is no polling, and should cost no system call.
  const std::uint64_t before = std::exchange(sentAtLastPoll_, sent_);
  if (before != sent_ && before / kRequestsBetweenReads == sent_ / kRequestsBetweenReads) return;
  const std::uint64_t seen = endpoint_->epoch();
  lock.unlock();
  endpoint_->giveWay(seen);
  lock.lock();
  if (const auto now = Clock::now(); now > nextLivenessCheck_) {
    nextLivenessCheck_ = now + 200ms;
    endpoint_->checkPumps();
  }
  readNotices();
}

bool Session::lost() {
  if (endpoint_->channel().failed()) readNotices();
  return lost_;
}

void Session::lose(std::string_view reason) {
  if (!std::exchange(lost_, true)) log("{}. The GPU's state is lost: restart the program", reason);
  endpoint_->channel().fail(reason);
}

void Session::readNotices() {
  const bool failed = endpoint_->channel().failed();  // What arrived before the failure still counts.
  try {
    readLane(kBulkLane);
    readLane(kControlLane);
  } catch (const wire::Malformed& problem) {
    lose("the GPU host sent a " + wire::malformed(problem).message);
  }
  if (failed) lose(endpoint_->channel().failure());
}

void Session::readLane(LaneIndex lane) {
  Port& port = (*endpoint_)[lane];
  for (Bytes bytes = port.received(); !lost_ && bytes.size() >= sizeof(wire::NoticeHeader);) {
    const auto notice = loadAt<wire::NoticeHeader>(bytes.data());
    if (notice.bodyBytes > wire::kMaxNoticeBody) throw wire::Malformed("a notice is too large");
    if (bytes.size() < notice.frameBytes()) return;
    if (notice.kind == Kind::kPatch && !delivered(notice.bulkPosition)) return;  // It may hold a flag.
    handle(notice, bytes.subspan(sizeof notice, notice.bodyBytes));
    port.consume(notice.frameBytes());
    bytes = bytes.subspan(notice.frameBytes());
  }
}

void Session::takeReply(const wire::NoticeHeader& notice, Bytes body) {
  const auto waiting = replies_.find(notice.ticket);
  if (waiting == replies_.end()) throw wire::Malformed("a reply answers no request");
  Reply& reply = *waiting->second;
  const std::size_t before = reply.body.size();
  if (before * sizeof(capnp::word) > wire::kMaxReplyBytes) throw wire::Malformed("a reply is too large");
  reply.body.resize(before + wire::padded(body.size()) / sizeof(capnp::word));
  copyBytes(reply.body.data() + before, body);
  if (notice.kind == Kind::kReplyPart) return;
  reply.header = notice;
  reply.arrived = true;
  replies_.erase(waiting);
}

void Session::handle(const wire::NoticeHeader& notice, Bytes body) {
  switch (notice.kind) {
    case Kind::kReply:
    case Kind::kReplyPart:
      return takeReply(notice, body);
    case Kind::kFailure:
      downloads_.cancel(notice.ticket);
      return listener_.queuedCallFailed(notice);
    case Kind::kData:
      return downloads_.deliver(notice.ticket, body);
    case Kind::kOutput: {
      std::FILE* file = notice.result == STDOUT_FILENO ? stdout : stderr;
      std::fwrite(body.data(), 1, body.size(), file);
      std::fflush(file);
      return;
    }
    case Kind::kCompleted:
      for (; body.size() >= sizeof(wire::Completion); body = body.subspan(sizeof(wire::Completion))) {
        listener_.eventCompleted(loadAt<wire::Completion>(body.data()), notice.bulkPosition);
      }
      return;
    case Kind::kCongested:
      congested_ = notice.result != 0;
      return;
    case Kind::kFarewell:
      return lose("the GPU host ended the session: " +
                  std::string(reinterpret_cast<const char*>(body.data()), body.size()));
    default:
      return listener_.otherNotice(notice, body);
  }
}

CUresult Session::awaitRoom(Lock& lock, std::size_t payloadBytes) {
  if (sent_ % kRequestsBetweenReads == 0) readNotices();
  const bool needsBulkLane = wire::laneFor(payloadBytes) == kBulkLane;
  FARGPU_CHECK(await(lock, [&] {
    return (*endpoint_)[kControlLane].space().size() >= wire::kMaxRequestBytes && !(needsBulkLane && bulkLaneTaken_);
  }));
  return lost_ ? kSessionLost : CUDA_SUCCESS;
}

void Session::send(const wire::RequestHeader& header, Bytes body, Bytes payload) {
  Port& port = (*endpoint_)[kControlLane];
  const bool held = holding_ && !header.has(wire::RequestHeader::kUrgent);
  if (held) held_.resize(held_.size() + header.frameBytes());
  std::byte* frame = held ? &held_[held_.size() - header.frameBytes()] : port.space().data();
  copyBytes(frame, bytesOf(header));
  copyBytes(frame + sizeof header, body);
  copyBytes(frame + sizeof header + body.size(), payload.first(header.inlineBytes()));
  if (!held) port.commit(header.frameBytes());
  if (wire::laneFor(payload.size()) == kBulkLane) bulkLaneTaken_ = true;
  ++sent_;
}

// Whole frames go in, since urgent ones may come between them.
CUresult Session::sendHeld(Lock& lock, Bytes frames) {
  Port& port = (*endpoint_)[kControlLane];
  while (!frames.empty()) {
    const Bytes frame = frames.first(loadAt<wire::RequestHeader>(frames.data()).frameBytes());
    FARGPU_CHECK(await(lock, [&] { return port.space().size() >= frame.size(); }));
    copyBytes(port.space().data(), frame);
    port.commit(frame.size());
    frames = frames.subspan(frame.size());
  }
  return CUDA_SUCCESS;
}

CUresult Session::sendBulk(Lock& lock, Bytes payload, std::uint32_t chunkFlags) {
  Port& port = (*endpoint_)[kBulkLane];
  while (!payload.empty()) {
    const wire::Chunk chunk{static_cast<std::uint32_t>(std::min(payload.size(), wire::kChunkBytes)), chunkFlags};
    FARGPU_CHECK(await(lock, [&] { return port.space().size() >= chunk.frameBytes(); }));
    lock.unlock();
    std::byte* frame = port.space().data();
    copyBytes(frame, bytesOf(chunk));
    copyBytes(frame + sizeof chunk, payload.first(chunk.size));
    std::fill(frame + sizeof chunk + chunk.size, frame + chunk.frameBytes(), std::byte{});
    port.commit(chunk.frameBytes());
    lock.lock();
    payload = payload.subspan(chunk.size);
  }
  bulkLaneTaken_ = false;
  endpoint_->notify();
  return CUDA_SUCCESS;
}

void Session::abandon() {
  for (LaneIndex lane : {kControlLane, kBulkLane}) (*endpoint_)[lane].closeBell();
}

}  // namespace fargpu::shim
