#pragma once

#include <optional>
#include <set>
#include <string>

#include "transport/base/result.h"

namespace fargpu::kubernetes {

// What the kubelet counts: a whole GPU, or a slice's worth of one's memory. A slice's number means nothing to the host.
struct Device {
  std::string host;
  unsigned gpu = 0;  // Among those that the invite grants.
  std::optional<unsigned> slice;

  // HOST/GPU or HOST/GPU/SLICE.
  static Result<Device> parse(const std::string& id);
  std::string id() const;

  auto operator<=>(const Device&) const = default;
};

using Devices = std::set<Device>;

struct Container {
  std::string name;  // NAMESPACE/POD/CONTAINER
  Devices devices;
};

bool overlap(const Devices& some, const Devices& others);

}  // namespace fargpu::kubernetes
