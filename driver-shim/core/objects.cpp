#include "driver-shim/core/objects.h"

namespace fargpu::shim {

bool Code::prove(const std::string& shape, std::uint64_t asked) {
  constexpr std::size_t kMaxProvenShapes = 4096;
  if (revision != asked) return false;
  if (provenShapes.size() >= kMaxProvenShapes) provenShapes.clear();
  provenShapes.insert(shape);
  return true;
}

void Context::settle(const Stream* stream, std::uint64_t ticket) {
  std::erase_if(busyStreams, [&](const Ref<Stream>& each) {
    each->busy = (stream != nullptr && stream != each.get()) || each->lastTicket > ticket;
    return !each->busy;
  });
  if (stream == nullptr && orphanTicket < ticket) orphanTicket = 0;
  settledByQuery = false;
  settledTicket = std::max(settledTicket, ticket);
}

CUresult Context::takeFailure(const Stream* stream) {
  if (stream != nullptr && stream != legacyStream.get()) return takeFailureOf(stream->id);
  return failures.empty() ? sticky : takeFailureOf(failures.front().stream);
}

CUresult Context::takeFailureOf(Id stream) {
  if (sticky != CUDA_SUCCESS) return sticky;
  const auto found = std::find_if(failures.begin(), failures.end(),
                                  [&](const Failure& each) { return each.stream == stream || each.stream == 0; });
  if (found == failures.end()) return CUDA_SUCCESS;
  const CUresult result = found->result;
  failures.erase(found);
  return result;
}

}  // namespace fargpu::shim
