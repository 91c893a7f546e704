#pragma once

#include "backend/softgpu/device/driver.h"
#include "backend/softgpu/device/event.h"

namespace fargpu::soft {

class Schedule;

// Something that a stream can do, or a graph's node. Immutable, so graphs and their copies share it.
class Command {
 public:
  explicit Command(CUgraphNodeType type) : params_{.type = type} {}
  Command(const Command&) = delete;
  virtual ~Command() = default;

  CUgraphNodeType type() const { return params_.type; }
  // Its pointers lead into this object.
  const CUgraphNodeParams& params() const { return params_; }

  // Looks up the memory and objects that it uses, and adds its steps. Nothing happens until they are submitted.
  virtual Outcome<> addTo(Schedule& /*schedule*/) const { return Ok{}; }
  // Whether an executable graph may run `next`, which has the same type, in its place.
  virtual CUgraphExecUpdateResult checkUpdate(const Command& /*next*/) const { return CU_GRAPH_EXEC_UPDATE_SUCCESS; }

 protected:
  CUgraphNodeParams params_;
};

using SharedCommand = std::shared_ptr<const Command>;

// Steps for one stream, gathered first so that a failure submits none of them.
class Schedule {
 public:
  // The values of the conditional nodes that the kernels may set.
  using Conditions = std::map<CUgraphConditionalHandle, std::atomic<unsigned>>;

  Schedule(Driver& itsDriver, std::shared_ptr<Context> itsContext, std::shared_ptr<Conditions> itsConditions = nullptr)
      : driver(itsDriver), context(std::move(itsContext)), conditions(std::move(itsConditions)) {}

  void run(Work work) { steps_.push_back({.work = std::move(work)}); }
  void record(std::shared_ptr<Event> event) { steps_.push_back({.record = std::move(event)}); }
  void waitFor(std::shared_ptr<Event> event) { steps_.push_back({.wait = std::move(event)}); }

  // Each uses the steps up. `joined` is for schedules with no events.
  Marker submit(const Stream& stream, std::vector<Marker> after = {});
  Work joined() { return join(steps_); }

  // What a graph's pools must account for before the steps are submitted.
  struct BlockChange {
    Pool::Block block;
    bool allocates;
  };
  std::vector<BlockChange> blockChanges;

  Driver& driver;
  const std::shared_ptr<Context> context;
  const std::shared_ptr<Conditions> conditions;

 private:
  struct Item {
    Work work;
    std::shared_ptr<Event> record;
    std::shared_ptr<Event> wait;
  };
  Work join(std::span<Item> items) const;

  std::vector<Item> steps_;
};

Outcome<SharedCommand> hostCommand(const CUDA_HOST_NODE_PARAMS_v2& params);
// `type` is that of a record or of a wait.
Outcome<SharedCommand> eventCommand(Driver& driver, CUgraphNodeType type, CUevent event);
Outcome<SharedCommand> allocationCommand(Driver& driver, const CUDA_MEM_ALLOC_NODE_PARAMS_v2& params);
Outcome<SharedCommand> freeCommand(Driver& driver, CUdeviceptr address);
Outcome<SharedCommand> fillCommand(const CUDA_MEMSET_NODE_PARAMS_v2& params);
Outcome<SharedCommand> valueCommand(const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2& params);

}  // namespace fargpu::soft
