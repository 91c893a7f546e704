#pragma once

#include <vector>

#include "transport/base/fd.h"
#include "transport/wire/patch.h"

namespace fargpu::shim {

// Asks the kernel which pages have been written, by stores or by system calls, with no signal. That needs Linux 6.7 and
// userfaultfd, which containers block; without them every page counts as written. It cannot see a device's DMA.
class WrittenPages {
 public:
  // For private anonymous memory, until it is unmapped. False if the kernel will not.
  bool watch(wire::Span pages);

  // The parts of `span`, which starts on a page, that have been written since they were last forgotten.
  std::vector<wire::Span> find(wire::Span span, bool forget) const;

 private:
  bool tried_ = false;
  Fd faults_, pagemap_;
};

}  // namespace fargpu::shim
