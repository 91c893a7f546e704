#include "backend/softgpu/graph/executable.h"

namespace fargpu::soft {
namespace {

Outcome<> applyBlockChange(const Pool::Block& block, bool allocates) {
  return allocates ? block->pool->claim(block) : block->pool->release(block);
}

// Accounts for all of a launch's allocations and frees, or for none.
Outcome<> applyBlockChanges(std::span<const Schedule::BlockChange> changes) {
  for (std::size_t done = 0; done < changes.size(); ++done) {
    Outcome<> outcome = applyBlockChange(changes[done].block, changes[done].allocates);
    if (outcome) continue;
    while (done-- > 0) static_cast<void>(applyBlockChange(changes[done].block, !changes[done].allocates));
    return outcome;
  }
  return Ok{};
}

}  // namespace

void Executable::adopt(FrozenGraph graph) {
  graph_ = std::move(graph);
  conditions_ = std::make_shared<Schedule::Conditions>();
  for (const auto& [handle, rule] : graph_.conditions) conditions_->emplace(handle, 0);
}

Outcome<> Executable::launch(Driver& driver, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  Schedule schedule(driver, stream.context, conditions_);
  schedule.run([rules = graph_.conditions, values = conditions_] {
    for (const auto& [handle, rule] : rules) {
      if (rule.valueAtLaunch) values->at(handle) = *rule.valueAtLaunch;
    }
    return Ok{};
  });
  FARGPU_TRY(graph_.addTo(schedule));
  schedule.run([keepAlive = graph_.userObjects] { return Ok{}; });

  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0) {
    for (const auto& [block, allocates] : schedule.blockChanges) {
      if (allocates) static_cast<void>(block->pool->release(block));  // It may have been freed already.
    }
  }
  FARGPU_TRY(driver.pools().reclaimingIfNeeded([&] { return applyBlockChanges(schedule.blockChanges); }));
  lastLaunch_ = schedule.submit(stream, {lastLaunch_});
  return Ok{};
}

Outcome<> Executable::reserveMemory(Driver& driver, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  Schedule schedule(driver, stream.context, conditions_);
  FARGPU_TRY(graph_.addTo(schedule));
  std::map<Pool*, std::int64_t> growth;
  for (const auto& [block, allocates] : schedule.blockChanges) {
    Pool& pool = *block->pool;
    if (allocates && pool.hasClaimed(block)) continue;  // The launch frees it first, or fails.
    const std::int64_t more = growth[&pool] +=
        (allocates ? 1 : -1) * static_cast<std::int64_t>(block->allocation->bytes);
    if (more > 0) FARGPU_TRY(pool.reserveMore(more));
  }
  return Ok{};
}

CUgraphExecUpdateResultInfo Executable::update(const FrozenGraph& next) {
  const std::lock_guard lock(mutex_);
  FrozenGraph changed = graph_;
  const CUgraphExecUpdateResultInfo info = changed.updateFrom(next);
  if (info.result == CU_GRAPH_EXEC_UPDATE_SUCCESS) adopt(std::move(changed));
  return info;
}

}  // namespace fargpu::soft
