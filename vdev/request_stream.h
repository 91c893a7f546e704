#pragma once

#include <sys/uio.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "transport/base/mapping.h"
#include "vdev/holder.h"

namespace fargpu::vdev {

// libfuse's reads and writes of the node's descriptor, which keep the ledger true whenever the daemon may die.
// One thread reads, and any may write.
class RequestStream {
 public:
  explicit RequestStream(Mapping ledger);

  // The first request is always INIT: the kernel's, or else the ledger's copy.
  ssize_t read(int device, MutableBytes buffer);
  ssize_t write(int device, std::span<const iovec> answer);

 private:
  Ledger& ledger() const { return *reinterpret_cast<Ledger*>(memory_.data()); }
  ssize_t readInit(int device, MutableBytes buffer);
  void notePollers(Bytes request);

  Mapping memory_;
  bool initialized_ = false;
  std::unordered_map<std::uint64_t, std::uint64_t*> polled_;  // By file.
  std::mutex mutex_;                                          // Guards the rest.
  std::vector<fuse_in_header*> free_;
  std::unordered_map<std::uint64_t, fuse_in_header*> places_;
};

}  // namespace fargpu::vdev
