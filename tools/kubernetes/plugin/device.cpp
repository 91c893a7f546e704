#include "tools/kubernetes/plugin/device.h"

#include <algorithm>
#include <cstdio>

#include "backend/worker/setup.h"
#include "transport/base/log.h"

namespace fargpu::kubernetes {

Result<Device> Device::parse(const std::string& id) {
  Device device{id.substr(0, id.find('/'))};
  unsigned slice = 0;
  if (std::sscanf(id.c_str() + device.host.size(), "/%3u/%9u", &device.gpu, &slice) == 2) device.slice = slice;
  if (device.host.empty() || device.host[0] == '.' || device.gpu >= worker::kMaxGpus || device.id() != id)
    return Error{fmt::format("'{}' is not one of fargpu's devices", printable(id))};
  return device;
}

std::string Device::id() const {
  return slice ? fmt::format("{}/{}/{}", host, gpu, *slice) : fmt::format("{}/{}", host, gpu);
}

bool overlap(const Devices& some, const Devices& others) {
  return std::ranges::any_of(some, [&](const Device& each) { return others.contains(each); });
}

}  // namespace fargpu::kubernetes
