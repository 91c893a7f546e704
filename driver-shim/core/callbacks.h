#pragma once

#include <deque>
#include <functional>

#include "driver-shim/core/objects.h"
#include "driver-shim/core/service.h"

namespace fargpu::shim {

// Something that the worker may ask the program to run. The worker knows it only by its id.
struct Callback {
  enum class Kind : std::uint8_t {
    kHostFunction,  // Runs once, and holds up its stream meanwhile.
    kUpload,        // The same, but it is ours and writes nothing.
    kNode,          // Lasts as long as a graph has it.
    kDestructor,    // Runs once, at any time.
    kStanding,      // Runs at any time, until it is removed.
  };
  struct Invocation {
    std::uint32_t callback = 0;
    CUresult status = CUDA_SUCCESS;
    std::uint64_t bulkPosition = 0;
    std::uint64_t gate = 0;  // To resume afterwards, unless it is 0.
    std::string argument;
  };

  Kind kind{};
  Id context = 0;
  std::function<void(Call&, const Invocation&)> body;  // Called with the lock held.
  CUDA_HOST_NODE_PARAMS_v2 node{};
  wire::Span source;         // Of an upload.
  std::uint32_t ticket = 0;  // Of an upload's request.
  std::uint32_t id = 0;

  void* userData() const { return reinterpret_cast<void*>(std::uintptr_t{id}); }
};

// Runs callbacks one at a time, on a thread of their own, as the driver does.
class Callbacks {
 public:
  Ref<Callback> add(Call& call, Callback callback);
  Ref<Callback> addHostFunction(Call& call, Callback::Kind kind, Id context, CUhostFn function, void* data);
  Ref<Callback> find(std::uint32_t id) const;
  void remove(std::uint32_t id);
  void removeOwnedBy(Id context) { removeOf(context, false); }
  void removeFailedUpload(std::uint32_t ticket);
  void removeUploadsOf(Id context) { removeOf(context, true); }

  std::size_t count(Callback::Kind kind) const { return counts_[static_cast<std::size_t>(kind)]; }
  bool anyStanding() const { return count(Callback::Kind::kDestructor) + count(Callback::Kind::kStanding) > 0; }

  // Whether an upload has yet to read any of these bytes.
  bool reads(wire::Span host) const;

  void arrived(const wire::NoticeHeader& notice, Bytes body);

  // One may be due soon, so the thread should listen for it.
  void expect() { thread_.wake(); }

  std::map<Id, std::uint32_t> byRegistration;

 private:
  static void run(Call& call);
  void runNext(Call& call);
  void removeOf(Id context, bool onlyUploads);

  Helper thread_{run};
  std::map<std::uint32_t, Ref<Callback>> owned_;
  std::map<std::uint32_t, std::weak_ptr<Callback>> ofNodes_;
  std::size_t pruneAt_ = 0;
  std::array<std::size_t, 5> counts_{};
  std::deque<Callback::Invocation> due_;
  std::uint32_t lastId_ = 0;
};

}  // namespace fargpu::shim
