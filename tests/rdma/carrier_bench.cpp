// In the guest: round trips over the RDMA carrier alone, and with a third process in a program's place. That process
// and the relay's thread must share a processor, as fargpu's do there. Prints "name value unit" lines.
#include <sched.h>
#include <sys/wait.h>

#include <iostream>
#include <thread>

#include "tests/rdma/carrier_pair.h"
#include "tests/rdma/fabric.h"

namespace fargpu::test {
namespace {

constexpr std::size_t kTrips = 1000, kMessageBytes = 128;

void runOn(int processor) {
  cpu_set_t set{};
  CPU_SET(processor, &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

template <typename Trip>
void reportMedian(const char* name, Trip trip) {
  std::vector<Clock::duration> times;
  for (std::size_t i = 1; i <= kTrips; ++i) {
    const auto began = Clock::now();
    trip(i);
    times.push_back(Clock::now() - began);
  }
  std::ranges::sort(times);
  std::cout << name << ' ' << std::chrono::duration<double, std::micro>(times[kTrips / 2]).count() << " us\n"
            << std::flush;
}

void awaitMessage(CarrierEnd& end) {
  while (end.received.size() < kMessageBytes) must(end.step());
  end.received.clear();
}

void yieldUntil(const std::atomic<std::uint64_t>& position, std::uint64_t wanted) {
  for (const auto deadline = hangDeadline(); position != wanted; ::sched_yield()) {
    if (Clock::now() > deadline) throw std::runtime_error("the other process hung");
  }
}

void measure() {
  const Mapping shared = must(Mapping::shared(must(sealedMemory("turns", sizeof(Ring::Positions))).get(), kKiB));
  auto& [asked, answered] = *reinterpret_cast<Ring::Positions*>(shared.data());
  CarrierPair pair;
  pair.useRdma();
  const std::string message(kMessageBytes, 'x');
  const std::jthread worker([&] {
    runOn(1);
    for (std::size_t i = 0; i < 2 * kTrips; ++i) {
      awaitMessage(pair.worker);
      pair.worker.write(message);
    }
    must(pair.worker.step());
  });
  runOn(0);
  const auto roundTrip = [&](std::size_t) {
    pair.relay.write(message);
    awaitMessage(pair.relay);
  };
  reportMedian("carrier", roundTrip);

  if (::fork() == 0) {
    reportMedian("relayed", [&](std::size_t trip) {
      asked = trip;
      yieldUntil(answered, trip);
    });
    ::_exit(0);
  }
  for (std::size_t trip = 1; trip <= kTrips; ++trip) {
    yieldUntil(asked, trip);
    roundTrip(trip);
    answered = trip;
  }
  ::wait(nullptr);
}

}  // namespace
}  // namespace fargpu::test

int main() try {
  if (!fargpu::test::hasFabric()) throw std::runtime_error("this runs in the guest; see tests/rdma/bench");
  fargpu::test::measure();
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
