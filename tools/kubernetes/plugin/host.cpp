#include "tools/kubernetes/plugin/host.h"

#include "backend/worker/setup.h"
#include "transport/base/log.h"

namespace fargpu::kubernetes {

using namespace std::chrono_literals;

Host::Host(std::string name, std::uint64_t slice)
    : name_(std::move(name)), slice_(slice), pairing_(Error{"there is no invite for it"}), contact_(pairing_.error()) {
  fillRandom(mutableBytesOf(run_));
  renewer_ = std::jthread([this](const std::stop_token& stop) { renewUntil(stop); });
}

void Host::pairWith(Result<Pairing> pairing) {
  const auto textOf = [](const Result<Pairing>& each) { return each ? each->invite.text() : each.error().message; };
  const std::lock_guard lock(mutex_);
  if (textOf(pairing) == textOf(pairing_)) return;
  pairing_ = std::move(pairing);
  renewSoon();
}

// With `mutex_` held.
void Host::renewSoon() {
  hasNews_ = true;
  changed_.notify_one();
}

Result<Pairing> Host::pairing() const {
  const std::lock_guard lock(mutex_);
  return pairing_;
}

bool Host::reachable() const {
  const std::lock_guard lock(mutex_);
  return static_cast<bool>(contact_);
}

void Host::renewUntil(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, period_, [&] { return std::exchange(hasNews_, false); });
    lock.unlock();
    if (stop.stop_requested()) return;
    try {
      const std::lock_guard telling(telling_);
      tellHost(false);
    } catch (const std::exception& problem) {
      log("host {}: {}", name_, problem.what());
    }
  }
}

// With `mutex_` held.
Reservation Host::wanted() const {
  Reservation all{.bytes = std::vector<std::uint64_t>(keptUntil_.empty() ? 0 : keptUntil_.rbegin()->first.gpu + 1)};
  for (const auto& [device, until] : keptUntil_) {
    std::uint64_t& bytes = all.bytes[device.gpu];
    bytes = device.slice && slice_ != 0 && bytes != Reservation::kWholeGpu ? bytes + slice_ : Reservation::kWholeGpu;
  }
  return all;
}

// With `telling_` held.
void Host::tellHost(bool grows) {
  std::unique_lock lock(mutex_);
  const Result<Pairing> pairing = pairing_;
  Reservation reservation = wanted();
  lock.unlock();
  std::tie(reservation.grows, reservation.run, reservation.serial) = std::tuple(grows, run_, ++serial_);
  Result<Admission> answer = pairing ? reserveOn(*pairing, reservation) : pairing.error();
  if (answer && (answer->stock.gpus.empty() || answer->stock.gpus.size() > worker::kMaxGpus))
    answer = Error{"it takes no reservations; upgrade fargpu there"};

  lock.lock();
  if (!answer) {
    if (contact_ || contact_.error().message != answer.error().message)
      log("host {}: {}", name_, answer.error().message);
    contact_ = answer.error();
    return;
  }
  stock_ = answer->stock;
  if (!contact_) {
    const std::uint64_t limit = answer->memory != 0 ? answer->memory : UINT64_MAX;
    const bool tooSmall = std::ranges::all_of(stock_.gpus, [&](const Stock::Gpu& gpu) {
      return std::min(gpu.total, limit) < (slice_ != 0 ? slice_ : gpu.total);
    });
    log("host {}: reached, with {} GPUs{}", name_, stock_.gpus.size(),
        tooSmall ? ", but their memory, or the invite's, is too small for one device; set a smaller --slice" : "");
  }
  contact_ = Ok{};
  lastContact_ = Clock::now();
  period_ = renewalPeriod(answer->lease);
}

// With `mutex_` held. `device` is one that we keep.
Status Host::usable(const Device& device, const Reservation& wanted) const {
  FARGPU_TRY(contact_);
  if (stock_.draining) return Error{"it is draining"};
  if (device.slice.has_value() != (slice_ != 0)) return Error{"--slice has changed since this device was given out"};
  if (device.gpu >= stock_.gpus.size()) return Error{"it no longer has this GPU"};
  const Stock::Gpu& gpu = stock_.gpus[device.gpu];
  if (gpu.held < (device.slice ? wanted.bytes[device.gpu] : gpu.total))
    return Error{"pods on other machines have the GPU's memory, or it has only just started"};
  return Ok{};
}

std::vector<Offer> Host::offers() const {
  const std::lock_guard lock(mutex_);
  std::vector<Offer> found;
  found.reserve(keptUntil_.size());
  const Reservation ours = wanted();
  for (const auto& [device, until] : keptUntil_)
    found.push_back({device, static_cast<bool>(usable(device, ours)), true});

  // The kubelet counts unhealthy devices in the node's capacity, so in the end they go.
  if (!contact_ && Clock::now() - lastContact_ > 4 * period_ + 2s) return found;
  for (unsigned gpu = 0; gpu < stock_.gpus.size(); ++gpu) {
    const auto [total, held, free] = stock_.gpus[gpu];
    const std::uint64_t unit = slice_ != 0 ? slice_ : total, kept = gpu < ours.bytes.size() ? ours.bytes[gpu] : 0;
    // What the host has yet to hear of counts too.
    const std::uint64_t within = held + free, spare = stock_.draining ? 0 : within - std::min(within, kept);
    std::uint64_t left = unit != 0 ? spare / unit : 0;
    for (unsigned number = 0; left > 0 && number < (slice_ != 0 ? kMaxSlicesOfGpu : 1); ++number) {
      const Device device{name_, gpu, slice_ != 0 ? std::optional(number) : std::nullopt};
      if (keptUntil_.contains(device)) continue;
      found.push_back({device, static_cast<bool>(contact_)});
      --left;
    }
  }
  return found;
}

Status Host::reserve(const Devices& devices) {
  const std::lock_guard telling(telling_);
  std::unique_lock lock(mutex_);
  Devices added;
  std::ranges::copy_if(devices, std::inserter(added, added.end()),
                       [&](const Device& each) { return !keptUntil_.contains(each); });
  keepLocked(devices, {});
  reserving_ = true;
  lock.unlock();
  tellHost(!added.empty());

  lock.lock();
  reserving_ = false;
  const Reservation ours = wanted();
  for (const Device& device : devices) {
    if (const Status granted = usable(device, ours); !granted) {
      for (const Device& each : added) keptUntil_.erase(each);
      renewSoon();
      return Error{fmt::format("the host {} cannot give {}: {}", name_, device.id(), granted.error().message)};
    }
  }
  keepLocked(devices, {});
  return Ok{};
}

void Host::keepLocked(const Devices& devices, Clock::duration atLeast) {
  const auto until = Clock::now() + std::max({atLeast, 2 * period_, Clock::duration(2s)});
  for (const Device& device : devices) keptUntil_[device] = std::max(keptUntil_[device], until);
}

void Host::keep(const Devices& devices, Clock::duration atLeast) {
  const std::lock_guard lock(mutex_);
  keepLocked(devices, atLeast);
}

Devices Host::releaseUnkept() {
  const std::lock_guard lock(mutex_);
  Devices released;
  for (const auto& [device, until] : keptUntil_) {
    if (until < Clock::now() && !reserving_) released.insert(device);
  }
  for (const Device& device : released) keptUntil_.erase(device);
  if (!released.empty()) renewSoon();
  return released;
}

bool Host::hasSessionsOf(std::uint64_t node) const {
  const std::lock_guard lock(mutex_);
  return contact_ && std::ranges::count(stock_.busyNodes, node) != 0;
}

}  // namespace fargpu::kubernetes
