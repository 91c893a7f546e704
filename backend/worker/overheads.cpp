#include "backend/worker/overheads.h"

namespace fargpu::worker {

// With `mutex_` held.
bool Overheads::changeTo(Contexts wanted) {
  std::uint64_t total = wanted.empty() ? 0 : (wanted.size() - 1) * gpu_.contextBytes();
  for (const auto& [context, settings] : wanted) {
    for (const auto& [limit, setting] : settings) {
      const std::uint64_t extra = std::max({setting.standard, setting.chosen, setting.needed}) - setting.standard;
      std::uint64_t bytes = 0;
      if (__builtin_mul_overflow(extra, limit == CU_LIMIT_STACK_SIZE ? gpu_.residentThreads : 1, &bytes) ||
          __builtin_add_overflow(total, bytes, &total))
        return false;
    }
  }
  if (!counted_.resize(total) && !(reserves_.makeRoom(total - counted_.amount()) && counted_.resize(total)))
    return false;
  contexts_ = std::move(wanted);
  usage.contexts = contexts_.size();
  return true;
}

bool Overheads::openContext(wire::Id context) {
  const std::lock_guard lock(mutex_);
  Contexts wanted = contexts_;
  return wanted.try_emplace(context).second && changeTo(std::move(wanted));
}

void Overheads::closeContext(wire::Id context) {
  const std::lock_guard lock(mutex_);
  Contexts wanted = contexts_;
  wanted.erase(context);
  changeTo(std::move(wanted));
}

bool Overheads::set(wire::Id context, CUlimit limit, std::uint64_t Setting::* part, std::uint64_t value) {
  const std::lock_guard lock(mutex_);
  if (!contexts_.contains(context)) return false;
  const auto [known, first] = contexts_[context].try_emplace(limit);
  if (std::size_t standard = 0; first && driver_.cuCtxGetLimit(&standard, limit) == CUDA_SUCCESS)
    known->second.standard = standard;
  if (part == &Setting::needed && value <= known->second.needed) return true;
  Contexts wanted = contexts_;
  wanted[context][limit].*part = value;
  return changeTo(std::move(wanted));
}

bool Overheads::setLimit(wire::Id context, CUlimit limit, std::uint64_t value) {
  const bool takesMemory =
      limit == CU_LIMIT_STACK_SIZE || limit == CU_LIMIT_MALLOC_HEAP_SIZE || limit == CU_LIMIT_PRINTF_FIFO_SIZE;
  return !takesMemory || set(context, limit, &Setting::chosen, value);
}

bool Overheads::needStack(wire::Id context, std::uint64_t bytesForEachThread) {
  return set(context, CU_LIMIT_STACK_SIZE, &Setting::needed, bytesForEachThread);
}

}  // namespace fargpu::worker
