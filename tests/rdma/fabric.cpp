#include "tests/rdma/fabric.h"

#include <map>
#include <sstream>
#include <thread>

#include "tests/support/rig.h"

namespace fargpu::test {
namespace {

std::uint64_t numberIn(const std::string& path) { return std::stoull(readFile(path)); }

std::uint64_t bytesSentBy(const std::string& interface) {
  return numberIn("/sys/class/net/" + interface + "/statistics/tx_bytes");
}

// From lines like "0: rxe0: pd 1 cq 1 qp 1 cm_id 0 mr 0 ctx 0 srq 0".
std::map<std::string, int> countResources() {
  // For each device, the kernel keeps what it needs for management datagrams.
  std::map<std::string, int> counts{{"pd", -2}, {"cq", -2}, {"qp", -2}, {"cm_id", 0}, {"mr", 0}};
  std::istringstream listing(mustRun({"rdma", "resource"}));
  for (std::string word, count; listing >> word;) {
    if (counts.contains(word) && listing >> count) counts[word] += std::stoi(count);
  }
  return counts;
}

}  // namespace

bool hasFabric() { return std::getenv("FARGPU_TEST_RDMA") != nullptr; }

std::uint64_t deviceCounter(const std::string& name) {
  std::uint64_t sum = 0;
  for (const std::string device : {"rxe0", "rxe1"}) {
    const std::string folder = "/sys/class/infiniband/" + device + "/ports/1/hw_counters/";
    writeFile(folder + "lifespan", "0");  // Or a reading may be 10 ms old.
    sum += numberIn(folder + name);
  }
  return sum;
}

std::uint64_t bytesOnTheWire() { return bytesSentBy("wire0") + bytesSentBy("wire1"); }
std::uint64_t bytesOnLoopback() { return bytesSentBy("lo"); }

int resourcesInUse(const std::string& kind) { return countResources().at(kind); }

std::string resourcesLeft() {
  for (const auto deadline = hangDeadline();; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    std::string left;
    for (const auto& [kind, count] : countResources()) {
      if (count != 0) left += kind + " " + std::to_string(count) + " ";
    }
    if (left.empty() || Clock::now() > deadline) return left;
  }
}

WireFault WireFault::cut() {
  return {
      "ip neighbour replace 192.0.2.2 dev wire0 lladdr 02:00:00:00:00:01 && "
      "ip neighbour replace 192.0.2.1 dev wire1 lladdr 02:00:00:00:00:01",
      "ip neighbour delete 192.0.2.2 dev wire0 && ip neighbour delete 192.0.2.1 dev wire1"};
}

WireFault WireFault::unequalMtu() { return {"ip link set wire0 mtu 1500", "ip link set wire0 mtu 4200"}; }

WireFault::WireFault(const std::string& cause, std::string repair) : repair_(std::move(repair)) {
  mustRun({"sh", "-c", cause});
}

WireFault::~WireFault() { EXPECT_EQ(run({"sh", "-c", repair_}).status, 0); }

}  // namespace fargpu::test
