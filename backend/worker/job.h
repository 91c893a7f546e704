#pragma once

#include <optional>

#include "backend/worker/session.h"
#include "transport/wire/messages.h"

namespace fargpu::worker {

inline Notice noticeAbout(const wire::RequestHeader& request, Notice::Kind kind, CUresult result) {
  return {kind, request.call, result, request.ticket, request.context, request.stream};
}

// One request, being run. Every id and address in it is checked here before a handler can use it.
class Job {
 public:
  // `frame` is a whole request in the worker's own memory. Throws if it is malformed.
  static void run(Session& session, Bytes frame);

  const wire::RequestHeader& header() const { return header_; }
  Session& session() const { return session_; }
  const Driver& driver() const { return session_.driver; }

  template <typename Message>
  typename Message::Reader body() {
    return decoder_.emplace(body_).root<Message>();
  }

  template <typename Message>
  typename Message::Builder reply() {
    return encoder_.emplace(scratch()).init<Message>();
  }

  // The reply is to wait behind the bulk bytes sent so far.
  void replyAfterBulk() { bulkPosition_ = session_.outbox.bulkPosition(); }

  // The next part of the payload, which stays valid until the following call. Empty at its end.
  Bytes nextPayload();

  std::optional<Object> object(wire::Id id) const;

  template <typename Handle>
  CuResult<Handle> find(wire::Id id) const {
    if (std::is_same_v<Handle, CUstream> && id == 0) return Handle{};
    const std::lock_guard lock(session_.mutex);
    const Object* found = session_.objects.find(id);
    if (found == nullptr || !wire::accepts<Handle>(found->kind)) return wire::kBadHandle<Handle>;
    return static_cast<Handle>(found->handle);
  }

  CuResult<CUstream> stream() const { return find<CUstream>(header_.stream); }

  // Finds the object and forgets it, with all that depends on it.
  template <typename Handle>
  CuResult<Handle> release(wire::Id id) {
    CuResult<Handle> handle = find<Handle>(id);
    if (handle) forget(id, wire::KindOf<Handle>::value);
    return handle;
  }

  // The object lasts no longer than `parent` and, if it is of a kind that has one, the request's context.
  CUresult bind(wire::Id id, Object object, wire::Id parent = 0);

  template <typename Handle>
  CUresult bind(wire::Id id, Handle handle, wire::Id parent = 0) {
    return bind(id, Object{wire::KindOf<Handle>::value, handle}, parent);
  }

  // They must lie within one allocation, and not be empty.
  CUresult check(const wire::Rows& rows) const;

  // After a driver call that changes the thread's context.
  static void forgetCurrentContext();

 private:
  Job(Session& session, Bytes frame);
  CUresult dispatch();
  CUresult enterContext();
  void answer(CUresult result);
  void forget(wire::Id id, wire::ObjectKind kind);
  static std::span<capnp::word> scratch();

  Session& session_;
  wire::RequestHeader header_;
  Bytes body_, inlinePayload_;
  std::size_t bulkLeft_ = 0, bulkLent_ = 0;
  std::uint64_t bulkPosition_ = 0;
  std::shared_ptr<const void> image_;  // Of a released module, until the driver has unloaded it.
  std::optional<wire::Decoder> decoder_;
  std::optional<wire::Encoder> encoder_;
};

// Room for a text that the driver writes.
inline constexpr std::uint64_t kMaxOutputText = 4 * kKiB;

}  // namespace fargpu::worker
