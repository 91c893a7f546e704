#include "backend/listener/holdings.h"

namespace fargpu::listener {

void Holdings::dropLapsed(Clock::time_point now) {
  std::erase_if(holdings_, [&](const auto& each) { return now - each.second.renewed > lease_; });
}

// Everyone's, if there is no `invite`.
std::map<std::string, std::uint64_t> Holdings::sums(const std::string* invite) const {
  std::map<std::string, std::uint64_t> found;
  for (const auto& [holder, holding] : holdings_) {
    if (invite != nullptr && holder.invite != *invite) continue;
    for (const auto& [uuid, bytes] : holding.bytes) found[uuid] += bytes;
  }
  return found;
}

std::vector<Stock::Gpu> Holdings::reserve(const Holder& holder, const Reservation& wanted, const Terms& terms,
                                          Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  dropLapsed(now);
  Holding& holding = holdings_[holder];
  const bool stale = wanted.run == holding.run && wanted.serial < holding.serial;
  const bool open = now >= settled_ && !terms.draining && holdings_.size() <= kMaxHolders;
  const bool mayGrow = wanted.grows ? open : holdings_.size() <= kMaxHolders;

  std::map<std::string, std::uint64_t> reserved = sums(nullptr);
  std::uint64_t ofInvite = 0;
  for (const auto& [uuid, bytes] : sums(&holder.invite)) ofInvite += bytes;
  const auto freeOn = [&](const worker::Gpu& gpu) {
    const std::uint64_t left = gpu.memory - reserved[gpu.uuid.data()];
    return terms.limit == 0 ? left : std::min(left, terms.limit - std::min(terms.limit, ofInvite));
  };

  const std::span gpus = std::span(terms.gpus.list).first(terms.gpus.count);
  for (std::size_t i = 0; i < gpus.size() && !stale; ++i) {
    const std::uint64_t asked = std::min(i < wanted.bytes.size() ? wanted.bytes[i] : 0, gpus[i].memory);
    std::uint64_t& held = holding.bytes[gpus[i].uuid.data()];
    if (asked > held && (!mayGrow || asked - held > freeOn(gpus[i]))) continue;
    reserved[gpus[i].uuid.data()] += asked - held;
    ofInvite += asked - held;
    held = asked;
  }
  if (!stale) std::tie(holding.run, holding.serial, holding.renewed) = std::tuple(wanted.run, wanted.serial, now);

  std::vector<Stock::Gpu> stock;
  for (const worker::Gpu& gpu : gpus)
    stock.push_back({gpu.memory, holding.bytes[gpu.uuid.data()], open ? freeOn(gpu) : 0});
  // An invite that was made anew may no longer grant a GPU.
  std::erase_if(holding.bytes, [&](const auto& each) {
    return each.second == 0 ||
           std::ranges::none_of(gpus, [&](const worker::Gpu& gpu) { return each.first == gpu.uuid.data(); });
  });
  if (holding.bytes.empty()) holdings_.erase(holder);
  return stock;
}

bool Holdings::holds(const Holder& holder, const worker::Gpus& gpus, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  dropLapsed(now);
  const auto found = holdings_.find(holder);
  return found != holdings_.end() &&
         std::all_of(gpus.list.begin(), gpus.list.begin() + gpus.count,
                     [&](const worker::Gpu& gpu) { return found->second.bytes.contains(gpu.uuid.data()); });
}

std::map<std::string, std::uint64_t> Holdings::reservedByUuid(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  dropLapsed(now);
  return sums(nullptr);
}

}  // namespace fargpu::listener
