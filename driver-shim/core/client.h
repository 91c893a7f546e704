#pragma once

#include <optional>

#include "driver-shim/core/callbacks.h"
#include "driver-shim/core/kept_blocks.h"
#include "driver-shim/core/mirrors.h"
#include "driver-shim/core/session.h"
#include "transport/wire/object_table.h"

namespace fargpu::shim {

struct Device {
  std::string name;
  CUuuid uuid{};
  std::size_t memory = 0;
  std::vector<std::optional<int>> attributes;
  Ref<Context> primary;
  Id pool = 0;  // That the program has chosen in place of the default.

  int attribute(CUdevice_attribute which) const {
    const auto index = static_cast<std::size_t>(which);
    return index < attributes.size() ? attributes[index].value_or(0) : 0;
  }
};

// The driver counts kept blocks as used, so once there have been some, only we know the most that the program has used.
struct Pool {
  CUdevice device = 0;
  std::uint64_t releaseThreshold = 0;
  std::uint64_t used = 0, mostUsed = 0;
  bool hasKept = false;
};

// All that one process knows of its GPUs on one host.
class Client final : private Session::Listener {
 public:
  explicit Client(std::unique_ptr<Endpoint> endpoint) : session(std::move(endpoint), *this) {}

  CuResult<Device*> device(CUdevice ordinal) {
    if (ordinal < 0 || static_cast<std::size_t>(ordinal) >= devices.size()) return CUDA_ERROR_INVALID_DEVICE;
    return &devices[ordinal];
  }

  Id nextId();

  // An object that has its id, but that no look-up finds until it is added.
  template <typename Handle>
  RefTo<Handle> make(Ref<Context> context = nullptr) {
    auto object = std::make_shared<typename ObjectOf<Handle>::type>();
    object->id = nextId();
    object->kind = wire::KindOf<Handle>::value;
    const bool shared = context && context->base && object->kind != ObjectKind::kStream;
    object->context = shared ? context->base : std::move(context);
    return object;
  }

  // For a handle that the worker has numbered, and gave out in a call about `named`.
  template <typename Handle>
  Handle adopt(Id id, Id named) {
    constexpr ObjectKind kKind = wire::KindOf<Handle>::value;
    if constexpr (wire::numberedByWorker(kKind) && wire::keptByClient(kKind)) {
      if (id != 0 && objects_.find(id) == nullptr) {
        const auto object = std::make_shared<typename ObjectOf<Handle>::type>();
        object->id = id;
        object->kind = kKind;
        const Ref<Object>* relative = objects_.find(named);
        add(object, relative != nullptr ? wire::ownerFor(kKind, named, (*relative)->kind, objects_.ownerOf(named)) : 0);
      }
    }
    return handleOf<Handle>(id);
  }

  // Unlike idOf(), this knows the graphs that go by the driver's own handles.
  template <typename Handle>
  Id idBehind(Handle handle) const {
    if constexpr (std::is_same_v<Handle, CUgraphExec>) {
      if (const auto found = deviceGraphs.find(handle); found != deviceGraphs.end()) return found->second;
    }
    return idOf(handle);
  }

  // It lasts no longer than its context and `parent`.
  CUresult add(const Ref<Object>& object, Id parent = 0);

  template <typename Handle>
  RefTo<Handle> find(Id id) {
    const Ref<Object>* object = objects_.find(id);
    if (object == nullptr || !wire::accepts<Handle>((*object)->kind)) return nullptr;
    return std::static_pointer_cast<typename ObjectOf<Handle>::type>(*object);
  }

  // Any failure may have spoilt a capture. After a sticky one, the context answers nothing else.
  void noteResult(Context& context, CUresult result);

  void markOpen(const Ref<Context>& context);
  void markClosed(Context& context);

  // Takes a block that the program has freed out of its address space.
  void removeBlock(const AddressSpace::Range& range);

  void erase(Id id) { objects_.erase(id); }
  void eraseChildren(Id id) { objects_.eraseChildren(id); }
  Id ownerOf(Id id) const { return objects_.ownerOf(id); }
  void giveTo(Id id, Id owner) { objects_.giveTo(id, owner); }

  // Those of the outermost graph that holds this graph or node, or of this executable graph.
  std::multimap<Id, Effect>& effectsOf(Id part);
  void copyEffects(Id to, Id from) { effectsOf(to) = std::multimap(effectsOf(from)); }

  // Whether unfinished work may be waiting for the program, which may yet write memory that later work reads.
  bool waitsForHost() const { return callbacks.count(Callback::Kind::kHostFunction) > 0 || mirrors.waitsForHost(); }
  bool answersCallbacks() const { return waitsForHost() || callbacks.count(Callback::Kind::kUpload) > 0; }
  bool anyBusy() const;
  void entangle(std::initializer_list<CUcontext> handles);

  // Whether we know, without asking, that the stream has finished all its work.
  bool knownDone(const Stream& stream);

  Session session;
  AddressSpace memory;
  KeptBlocks kept;
  Mirrors mirrors;
  Callbacks callbacks;
  Helper service{runService};
  std::vector<Ref<Context>> openContexts;
  std::vector<Ref<Capture>> captures;
  unsigned capturesWaiting = 0, capturesBeginning = 0;
  unsigned waitsOfOurOwn = 0;  // Synchronisations that the program did not ask for, which no capture may overtake.
  std::map<const void*, Id> deviceGraphs;
  std::map<Id, Pool> pools;  // Other than imported ones.
  std::vector<Device> devices;
  int driverVersion = 0;
  CUresult failureToInitialize = CUDA_SUCCESS;
  std::vector<bool> hostCalls;  // By id: whether the host can run it.
  bool launchBlocking = false;
  bool timesEvents = false;  // It has asked for the time between two.
  Id lastLibrary = 0;
  bool wantsModules = false;  // It asked for the module of the last library that it loaded, as CUDA 12's runtime does.
  bool sharesMemory = false;  // With another process, which may look at it as soon as a blocking copy returns.

  StringMap<std::string> answers;  // Those that no setting changes.
  unsigned long long contextsOpened = 0;

  // For telling the worker when one thread's wait could hold up another thread.
  const void* lastCaller = nullptr;
  unsigned sharedFor = 0;

 private:
  void reportCollision();
  void queuedCallFailed(const wire::NoticeHeader& failure) override;
  void eventCompleted(wire::Completion completion, std::uint64_t bulkPosition) override;
  void otherNotice(const wire::NoticeHeader& notice, Bytes body) override;

  std::multimap<Id, Effect> effectsOfNothing_;
  wire::ObjectTable<Ref<Object>> objects_;
  Id lastId_ = 0;
};

}  // namespace fargpu::shim
