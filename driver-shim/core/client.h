#pragma once

#include <optional>

#include "driver-shim/core/address_space.h"
#include "driver-shim/core/session.h"
#include "transport/wire/object_table.h"

namespace fargpu::shim {

struct Device {
  std::string name;
  CUuuid uuid{};
  std::size_t memory = 0;
  std::vector<std::optional<int>> attributes;
  Ref<Context> primary;

  int attribute(CUdevice_attribute which) const {
    const auto index = static_cast<std::size_t>(which);
    return index < attributes.size() ? attributes[index].value_or(0) : 0;
  }
};

// All that one process knows of its GPUs on one host.
class Client final : private Session::Listener {
 public:
  explicit Client(std::unique_ptr<Endpoint> endpoint) : session(std::move(endpoint), *this) {}

  CuResult<Device*> device(CUdevice ordinal) {
    if (ordinal < 0 || static_cast<std::size_t>(ordinal) >= devices.size()) return CUDA_ERROR_INVALID_DEVICE;
    return &devices[ordinal];
  }

  // An object that has its id, but that no look-up finds until it is added.
  template <typename Handle>
  RefTo<Handle> make(Ref<Context> context = nullptr) {
    auto object = std::make_shared<typename ObjectOf<Handle>::type>();
    object->id = nextId();
    object->kind = wire::KindOf<Handle>::value;
    object->context = std::move(context);
    return object;
  }

  // It lasts no longer than its context and `parent`.
  CUresult add(const Ref<Object>& object, Id parent = 0);

  template <typename Handle>
  RefTo<Handle> find(Id id) {
    const Ref<Object>* object = objects_.find(id);
    if (object == nullptr || !wire::accepts<Handle>((*object)->kind)) return nullptr;
    return std::static_pointer_cast<typename ObjectOf<Handle>::type>(*object);
  }

  // From now on the context answers `result`, if that is a sticky error.
  void noteResult(Context& context, CUresult result) const;

  void erase(Id id) { objects_.erase(id); }
  void eraseChildren(Id id) { objects_.eraseChildren(id); }

  Session session;
  AddressSpace memory;
  std::vector<Device> devices;
  int driverVersion = 0;
  std::vector<bool> hostCalls;  // By id: whether the host can run it.
  bool launchBlocking = false;

  StringMap<std::string> answers;  // Those that no setting changes.
  unsigned long long contextsOpened = 0;

  // For telling the worker when one thread's wait could hold up another thread.
  const void* lastCaller = nullptr;
  unsigned sharedFor = 0;

 private:
  Id nextId();
  void queuedCallFailed(const wire::NoticeHeader& failure) override;
  void eventCompleted(wire::Completion completion, std::uint64_t bulkPosition) override;

  wire::ObjectTable<Ref<Object>> objects_;
  Id lastId_ = 0;
};

}  // namespace fargpu::shim
