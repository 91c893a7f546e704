#include "backend/softgpu/work/command.h"

#include <algorithm>

#include "backend/softgpu/device/host_function.h"

namespace fargpu::soft {
namespace {

class HostCommand final : public Command {
 public:
  explicit HostCommand(const CUDA_HOST_NODE_PARAMS_v2& params) : Command(CU_GRAPH_NODE_TYPE_HOST) {
    params_.host = params;
  }

  Outcome<> addTo(Schedule& schedule) const override {
    schedule.run([host = params_.host] {
      runHostFunction([&] { host.fn(host.userData); });
      return Ok{};
    });
    return Ok{};
  }
};

class EventCommand final : public Command {
 public:
  EventCommand(CUgraphNodeType type, CUevent handle, std::shared_ptr<Event> event)
      : Command(type), event_(std::move(event)) {
    (isRecord() ? params_.eventRecord.event : params_.eventWait.event) = handle;
  }

  Outcome<> addTo(Schedule& schedule) const override {
    isRecord() ? schedule.record(event_) : schedule.waitFor(event_);
    return Ok{};
  }

 private:
  bool isRecord() const { return type() == CU_GRAPH_NODE_TYPE_EVENT_RECORD; }
  std::shared_ptr<Event> event_;
};

}  // namespace

Work Schedule::join(std::span<Item> items) const {
  if (items.size() == 1) return std::move(items.front().work);
  std::vector<Work> all;
  for (Item& item : items) all.push_back(std::move(item.work));
  return [all = std::move(all), owner = context]() -> Outcome<> {
    for (const Work& work : all) {
      if (owner->faulted()) break;
      FARGPU_TRY(work());
    }
    return Ok{};
  };
}

// A run of work takes one place in the stream's queue, so a large graph does not fill it.
Marker Schedule::submit(const Stream& stream, std::vector<Marker> after) {
  for (auto next = steps_.begin(); next != steps_.end();) {
    if (next->wait != nullptr) {
      after.push_back(next++->wait->latest().marker);
    } else if (next->record != nullptr) {
      next++->record->record(stream, std::exchange(after, {}));
    } else {
      const auto first =
          std::exchange(next, std::find_if(next, steps_.end(), [](const Item& item) { return !item.work; }));
      stream.submit(join({first, next}), std::exchange(after, {}));
    }
  }
  return after.empty() ? stream.queue->end() : stream.submitRegardless([] {}, after);
}

Outcome<SharedCommand> hostCommand(const CUDA_HOST_NODE_PARAMS_v2& params) {
  FARGPU_TRY(require(params.fn != nullptr));
  return SharedCommand(std::make_shared<HostCommand>(params));
}

Outcome<SharedCommand> eventCommand(Driver& driver, CUgraphNodeType type, CUevent event) {
  FARGPU_LET(found, driver.handles().find<Event>(event, CUDA_ERROR_INVALID_VALUE));
  return SharedCommand(std::make_shared<EventCommand>(type, event, found));
}

}  // namespace fargpu::soft
