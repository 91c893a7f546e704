#include "driver-shim/core/session.h"

#include <csignal>
#include <cstdio>
#include <thread>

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

void Session::sleep(Lock& lock, std::uint64_t seen) {
  ++waiters_;
  lock.unlock();
  endpoint_->awaitChange(seen);
  lock.lock();
  --waiters_;
}

void Session::poll(Lock& lock) {
  lock.unlock();
  Backoff().poll();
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
    handle(notice, bytes.subspan(sizeof notice, notice.bodyBytes));
    port.consume(notice.frameBytes());
    bytes = bytes.subspan(notice.frameBytes());
  }
}

void Session::handle(const wire::NoticeHeader& notice, Bytes body) {
  switch (notice.kind) {
    case Kind::kReply: {
      auto waiting = replies_.extract(notice.ticket);
      if (!waiting) throw wire::Malformed("a reply answers no request");
      *waiting.mapped() = {true, notice, std::vector<capnp::word>(wire::padded(body.size()) / sizeof(capnp::word))};
      return copyBytes(waiting.mapped()->body.data(), body);
    }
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
  }
  throw wire::Malformed("a notice is of no known kind");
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
  std::byte* frame = port.space().data();
  copyBytes(frame, bytesOf(header));
  copyBytes(frame + sizeof header, body);
  copyBytes(frame + sizeof header + body.size(), payload.first(header.inlineBytes()));
  port.commit(header.frameBytes());
  ++sent_;
}

CUresult Session::sendBulk(Lock& lock, Bytes payload) {
  Port& port = (*endpoint_)[kBulkLane];
  bulkLaneTaken_ = true;
  while (!payload.empty()) {
    const Bytes chunk = payload.first(std::min(payload.size(), wire::kChunkBytes));
    FARGPU_CHECK(await(lock, [&] { return port.space().size() >= chunk.size(); }));
    lock.unlock();
    copyBytes(port.space().data(), chunk);
    port.commit(chunk.size());
    lock.lock();
    payload = payload.subspan(chunk.size());
  }
  bulkLaneTaken_ = false;
  endpoint_->notify();
  return CUDA_SUCCESS;
}

void Session::serveDownloads(std::mutex& mutex) {
  serviceWanted_.notify_one();
  if (serviceStarted_) return;
  // The thread inherits our mask, and must never run one of the program's handlers.
  sigset_t all, before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = kj::defer([&] { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); });
  std::thread([this, &mutex] { runService(mutex); }).detach();
  serviceStarted_ = true;
}

void Session::runService(std::mutex& mutex) {
  try {
    for (Lock lock(mutex); !lost_;) {
      const std::uint64_t sentBefore = sent_;
      lock.unlock();
      std::this_thread::sleep_for(1ms);  // Most programs wait for their download themselves, and sooner.
      lock.lock();
      if (waiters_ == 0) await(lock, [&] { return waiters_ > 0 || downloads_.empty(); });
      if (sent_ == sentBefore) serviceWanted_.wait(lock, [&] { return !downloads_.empty(); });
    }
  } catch (const std::exception& problem) {
    endpoint_->channel().fail(problem.what());
  }
}

void Session::abandon() {
  for (LaneIndex lane : {kControlLane, kBulkLane}) (*endpoint_)[lane].closeBell();
}

}  // namespace fargpu::shim
