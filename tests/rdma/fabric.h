#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

// The Soft-RoCE devices that tests/guest/soft-roce makes. Tests never use a machine's own.
namespace fargpu::test {

bool hasFabric();

#define SKIP_WITHOUT_FABRIC() \
  if (!hasFabric()) GTEST_SKIP() << "RDMA is tested in the guest, by tests/guest/rdma"

// The sum over both devices of one of their hw_counters, such as "sent_pkts".
std::uint64_t deviceCounter(const std::string& name);

// Bytes that have crossed the wire between the devices, and that have crossed loopback, where TCP is.
std::uint64_t bytesOnTheWire();
std::uint64_t bytesOnLoopback();

// How many of a kind ("mr", "qp", "cq", "pd", "cm_id") processes hold, by `rdma resource`.
int resourcesInUse(const std::string& kind);

// Waits for the kernel to have freed them all, and returns what is left.
std::string resourcesLeft();

// Changes the wire while it lives.
class WireFault {
 public:
  // Every packet is lost, although both ports stay active.
  static WireFault cut();
  // One end drops packets of the size that the other sends.
  static WireFault unequalMtu();

  WireFault(const WireFault&) = delete;
  ~WireFault();

 private:
  WireFault(const std::string& cause, std::string repair);
  std::string repair_;
};

}  // namespace fargpu::test
