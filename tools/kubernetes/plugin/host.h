#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "tools/kubernetes/plugin/device.h"
#include "transport/auth/admission.h"

namespace fargpu::kubernetes {

struct Offer {
  Device device;
  bool healthy = false;
  bool held = false;  // By this machine.

  bool operator==(const Offer&) const = default;
};

// What this machine holds on one GPU host. Its own thread keeps telling the host, and learns what else is free.
class Host {
 public:
  static constexpr std::size_t kMaxSlicesOfGpu = 1024;

  // A `slice` of 0 is a whole GPU.
  Host(std::string name, std::uint64_t slice);
  Host(const Host&) = delete;

  // Until it has a pairing it says nothing, so that it can first learn what running containers have.
  void pairWith(Result<Pairing> pairing);
  Result<Pairing> pairing() const;
  bool reachable() const;

  // Those that we hold, and those that are free.
  std::vector<Offer> offers() const;

  // Asks the host at once.
  Status reserve(const Devices& devices);

  // Containers have these, so we hold them, or will as soon as the host allows, for a while longer.
  void keep(const Devices& devices, Clock::duration atLeast = {});

  // Gives back, and returns, those that have not been kept.
  Devices releaseUnkept();

  bool hasSessionsOf(std::uint64_t node) const;

 private:
  void renewUntil(const std::stop_token& stop);
  void renewSoon();
  void tellHost(bool grows);
  void keepLocked(const Devices& devices, Clock::duration atLeast);
  Reservation wanted() const;
  Status usable(const Device& device, const Reservation& wanted) const;

  const std::string name_;
  const std::uint64_t slice_;
  std::uint64_t run_ = 0;

  std::mutex telling_;  // Held, before mutex_, for a whole exchange with the host. Guards serial_.
  std::uint64_t serial_ = 0;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any changed_;
  bool hasNews_ = false, reserving_ = false;
  Result<Pairing> pairing_;
  std::map<Device, Clock::time_point> keptUntil_;
  Stock stock_;
  Status contact_;  // How the last exchange went.
  Clock::time_point lastContact_;
  Clock::duration period_ = renewalPeriod(kDefaultLease);
  std::jthread renewer_;
};

}  // namespace fargpu::kubernetes
