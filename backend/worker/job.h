#pragma once

#include <optional>

#include "backend/worker/session.h"
#include "transport/wire/messages.h"
#include "transport/wire/walk.h"

namespace fargpu::worker {

inline Notice noticeAbout(const wire::RequestHeader& request, Notice::Kind kind, CUresult result) {
  return {kind, request.call, result, request.ticket, request.context, request.stream};
}

using wire::Presence;

// What a pointer parameter points to, in the worker's own memory.
template <typename T>
struct Values {
  Values(bool given, std::size_t count) : present(given) {
    list.reserve(std::max<std::size_t>(count, 1));  // So that even an empty one has an address.
    list.resize(given ? count : 0);
  }

  template <typename Pointee = T>
  Pointee* as() {
    return present ? reinterpret_cast<Pointee*>(list.data()) : nullptr;
  }
  T operator*() const { return list.empty() ? T{} : list.front(); }
  std::size_t size() const { return std::span(list).size_bytes(); }

  bool present;
  std::vector<T> list;
};

// One request, being run. Every id and address in it is checked here before a handler can use it.
class Job {
 public:
  // `frame` is a whole request in the worker's own memory. Throws if it is malformed.
  static void run(Session& session, Bytes frame);

  const wire::RequestHeader& header() const { return header_; }

  // The same, but a green context gives way to the primary one that owns its memory and events.
  wire::RequestHeader ownersHeader() const;

  Session& session() const { return session_; }
  const Driver& driver() const { return session_.driver; }

  template <typename Message>
  typename Message::Reader body() {
    return decoder_.emplace(body_).root<Message>();
  }

  template <typename Plain>
  Plain plainBody() const {
    return wire::fromData<Plain>(wire::asData(body_));
  }

  // `size` is about how much it will hold, if that may be large.
  template <typename Message>
  typename Message::Builder reply(std::size_t size = 0) {
    return encoder_.emplace(scratch(size)).init<Message>();
  }

  // With the driver's handles in place of ids.
  template <typename T>
  CuResult<Values<T>> input(bool present, capnp::Data::Reader data, std::size_t count, Presence presence) {
    FARGPU_CHECK(wire::checkRoom<T>(present, count, presence, wire::kMaxInputArrayBytes));
    Values<T> values(present, present ? count : 0);
    if (data.size() != values.size()) throw wire::Malformed("a field has the wrong size");
    copyBytes(values.list.data(), wire::asBytes(data));
    IdsToHandles visitor{*this};
    for (T& value : values.list) FARGPU_CHECK(wire::walk(value, visitor));
    return values;
  }

  // As many as there are, and null for none.
  template <typename T>
  CuResult<Values<T>> input(capnp::Data::Reader data) {
    return input<T>(data.size() > 0, data, data.size() / kSizeOf<T>, Presence::kOptional);
  }

  template <typename T>
  static CuResult<Values<T>> output(bool present, std::size_t count, Presence presence) {
    FARGPU_CHECK(wire::checkRoom<T>(present, count, presence));
    return Values<T>(present, present ? count : 0);
  }

  // Turns their handles into ids, for the reply. `named` and `fresh` are as for Objects::adopt().
  template <typename T>
  capnp::Data::Reader publish(Values<T>& values, wire::Id named, bool fresh) {
    HandlesToIds visitor{{}, *this, named, fresh};
    for (T& value : values.list) wire::walk(value, visitor);
    return wire::asData(std::as_bytes(std::span(values.list)));
  }

  template <typename Handle>
  wire::Id adopt(Handle handle, wire::Id named, bool fresh) {
    return adopt(Object{.kind = wire::KindOf<Handle>::value, .handle = handle}, named, fresh);
  }

  // For the next fresh object that is adopted.
  void keep(std::shared_ptr<void> kept) { kept_ = std::move(kept); }
  void keepCounted(std::shared_ptr<Counted> counted) { counted_ = std::move(counted); }

  // Before the driver is asked to make one.
  CUresult checkRoomForHandle() const;
  CUresult checkRoomForBlock() const;

  // `device`, or else the context's.
  CuResult<Overheads*> gpu(std::optional<CUdevice> device = std::nullopt) const;

  // Counts a block of memory there.
  CuResult<std::shared_ptr<Counted>> count(std::uint64_t bytes, std::optional<CUdevice> device = std::nullopt) const;

  // Counts the stacks that the driver will enlarge for this function or kernel.
  CUresult countStack(wire::ObjectKind kind, void* handle) const;

  // Refuses something whose need of memory a program would not suspect.
  CUresult refuseOverLimit(std::string_view what) const;

  void addMemory(std::uint64_t address, std::uint64_t size, Allocation allocation) const;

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
    if (handle) forget(id);
    return handle;
  }
  void forget(wire::Id id);

  // The object lasts no longer than `parent` and, if it is of a kind that has one, the request's context.
  CUresult bind(wire::Id id, Object object, wire::Id parent = 0);

  template <typename Handle>
  CUresult bind(wire::Id id, Handle handle, wire::Id parent = 0) {
    Object made{wire::KindOf<Handle>::value, handle};
    if constexpr (std::is_same_v<Handle, CUcontext>) {  // Only a green one is made from another object.
      made.base = header_.context;
      made.device = object(header_.context).value_or(Object{}).device;
    }
    return bind(id, std::move(made), parent);
  }

  // They must lie within one allocation or run of mappings, and not be empty.
  CUresult check(const wire::Rows& rows) const;

  // After a driver call that changes the thread's context.
  static void forgetCurrentContext();

 private:
  struct IdsToHandles {
    Job& job;

    template <typename Handle>
    CUresult handle(Handle& value) {
      if (value == nullptr) return CUDA_SUCCESS;
      FARGPU_LET(found, job.find<Handle>(static_cast<wire::Id>(reinterpret_cast<std::uintptr_t>(value))));
      value = found;
      return CUDA_SUCCESS;
    }
    static CUresult reaches(std::uint64_t) { return CUDA_SUCCESS; }
    CUresult copies(const wire::Rows& rows) { return job.check(rows); }
    static CUresult refuse(std::string_view, std::string_view) { return CUDA_ERROR_NOT_SUPPORTED; }
  };
  struct HandlesToIds : wire::OnlyHandles {
    template <typename Handle>
    CUresult handle(Handle& value) {
      value = reinterpret_cast<Handle>(std::uintptr_t{job.adopt(value, named, fresh)});
      return CUDA_SUCCESS;
    }

    Job& job;
    wire::Id named;
    bool fresh;
  };

  Job(Session& session, Bytes frame);
  CUresult dispatch();
  CUresult enterContext();
  void answer(CUresult result);
  wire::Id adopt(Object object, wire::Id named, bool fresh);
  std::span<capnp::word> scratch(std::size_t size);

  Session& session_;
  wire::RequestHeader header_;
  Bytes body_, inlinePayload_;
  std::size_t bulkLeft_ = 0, bulkLent_ = 0;
  std::uint64_t bulkPosition_ = 0;
  std::shared_ptr<void> kept_;        // Also that of a released object, until the driver has destroyed it.
  std::shared_ptr<Counted> counted_;  // Likewise.
  std::vector<capnp::word> largeScratch_;
  std::optional<wire::Decoder> decoder_;
  std::optional<wire::Encoder> encoder_;
};

// Room for a text that the driver writes.
inline constexpr std::uint64_t kMaxOutputText = 4 * kKiB;

}  // namespace fargpu::worker
