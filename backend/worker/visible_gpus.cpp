#include "backend/worker/visible_gpus.h"

#include <charconv>

#include "transport/base/text.h"

namespace fargpu::worker {

const Gpu* findGpu(const Gpus& gpus, std::string_view entry) {
  unsigned index = 0;
  if (const auto [rest, code] = std::from_chars(entry.begin(), entry.end(), index);
      code == std::errc{} && rest == entry.end()) {
    return index < gpus.count ? &gpus.list[index] : nullptr;
  }
  const std::string prefix = lowercase(entry);
  const auto matches = [&](const Gpu& gpu) { return lowercase(gpu.uuid.data()).starts_with(prefix); };
  const auto list = std::span(gpus.list).first(gpus.count);
  if (!prefix.starts_with("gpu-") || std::count_if(list.begin(), list.end(), matches) != 1) return nullptr;
  return &*std::find_if(list.begin(), list.end(), matches);
}

std::string visibleGpus(const Gpus& granted, const char* wanted) {
  std::vector<std::string> entries = splitList(wanted != nullptr ? wanted : "");
  for (unsigned i = 0; wanted == nullptr && i < granted.count; ++i) entries.push_back(std::to_string(i));

  std::string uuids;
  for (const std::string& entry : entries) {
    const Gpu* gpu = findGpu(granted, entry);
    if (gpu == nullptr) break;
    if (uuids.find(gpu->uuid.data()) != std::string::npos) return "";
    uuids += (uuids.empty() ? "" : ",") + std::string(gpu->uuid.data());
  }
  return uuids;
}

}  // namespace fargpu::worker
