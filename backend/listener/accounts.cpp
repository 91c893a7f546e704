#include "backend/listener/accounts.h"

namespace fargpu::listener {
namespace {

using worker::kGpuMemory;

// Beyond any machine, and small enough that the shares of all sessions add up without overflow.
constexpr std::int64_t kLargestShare = std::int64_t{1} << 48;

}  // namespace

std::shared_ptr<Accounts::Account> Accounts::open(const std::string& name) {
  const std::lock_guard lock(mutex_);
  std::erase_if(accounts_, [](const auto& each) { return each.second.expired(); });
  std::shared_ptr<Account> account = accounts_[name].lock();
  if (!account) accounts_[name] = account = std::make_shared<Account>();
  return account;
}

Accounts::Share::Share(Accounts& accounts, const Application& application, const worker::Limits& ofInvite)
    : accounts_(accounts), lines_{{accounts.open(application.name), ofInvite}} {
  if (application.nodeMemory != 0) {
    lines_.push_back({accounts.open(application.name + "/" + std::to_string(application.node)), {}});
    lines_.back().limits[kGpuMemory] = application.nodeMemory;
  }
  for (const Line& line : lines_) {
    for (std::size_t each = 0; each < limits_.size(); ++each) {
      const std::uint64_t limit = line.limits[each];
      if (limit != 0 && (limits_[each] == 0 || limit < limits_[each])) limits_[each] = limit;
    }
  }
}

std::int64_t Accounts::Share::available(worker::Resource resource) const {
  std::int64_t least = kLargestShare;
  for (const Line& line : lines_) {
    const auto limit = static_cast<std::int64_t>(std::min<std::uint64_t>(line.limits[resource], kLargestShare));
    if (limit != 0) least = std::min(least, limit - line.account->used[resource]);
  }
  return least;
}

void Accounts::Share::add(worker::Resource resource, std::int64_t amount) {
  for (const Line& line : lines_) line.account->used[resource] += amount;
}

bool Accounts::Share::hold(const worker::Claim& claim, bool regardless) {
  if (claim.bytes < 0 || claim.bytes > kLargestShare - held_ || holds_.size() == kMaxHolds) return false;
  bool overdraws = false;
  for (const Line& line : lines_) {
    if (line.account->holders[claim]++ != 0) continue;
    const std::uint64_t used = line.account->used[kGpuMemory] += claim.bytes, limit = line.limits[kGpuMemory];
    overdraws |= limit != 0 && used > limit;
  }
  holds_.insert(claim);
  held_ += claim.bytes;
  if (regardless || !overdraws) return true;
  release(claim);
  return false;
}

void Accounts::Share::release(const worker::Claim& claim) {
  const auto found = holds_.find(claim);
  if (found == holds_.end()) return;
  for (const Line& line : lines_) {
    if (--line.account->holders[claim] != 0) continue;
    line.account->holders.erase(claim);
    line.account->used[kGpuMemory] -= claim.bytes;
  }
  held_ -= claim.bytes;
  holds_.erase(found);
}

bool Accounts::Share::apply(const worker::Charge& charge) {
  using enum worker::Charge::Kind;
  const worker::Claim claim{charge.key, charge.amount};
  std::int64_t& own = own_[charge.resource];
  if (charge.kind == kJoin) return hold(claim, false);
  if (charge.kind == kLeave) {
    release(claim);
    return true;
  }
  if (charge.kind == kPublish && (charge.resource != kGpuMemory || charge.amount > own || !hold(claim, true)))
    return false;

  // A worker cannot give back more than it took.
  const std::int64_t amount = charge.kind == kPublish ? -charge.amount : std::max(charge.amount, -own);
  if (amount > kLargestShare - own) return false;
  if (amount > 0 && charge.kind != kOwe && amount > available(charge.resource)) return false;
  own += amount;
  add(charge.resource, amount);
  return true;
}

worker::Balance Accounts::Share::charge(const worker::Charge& charge) {
  if (charge.resource >= worker::kResourceCount) return {};
  const std::lock_guard lock(accounts_.mutex_);
  const bool granted = apply(charge);
  peak_ = std::max(peak_, own_[kGpuMemory] + held_);
  return {granted, available(charge.resource)};
}

void Accounts::Share::setUnreported(std::int64_t bytes) {
  const std::lock_guard lock(accounts_.mutex_);
  bytes = std::clamp<std::int64_t>(bytes, 0, kLargestShare);
  add(kGpuMemory, bytes - std::exchange(unreported_, bytes));
}

std::int64_t Accounts::Share::takePeak() {
  const std::lock_guard lock(accounts_.mutex_);
  return std::exchange(peak_, own_[kGpuMemory] + held_);
}

void Accounts::Share::clear() {
  setUnreported(0);
  const std::lock_guard lock(accounts_.mutex_);
  while (!holds_.empty()) release(worker::Claim(*holds_.begin()));
  for (std::size_t each = 0; each < own_.size(); ++each)
    add(static_cast<worker::Resource>(each), -std::exchange(own_[each], 0));
}

}  // namespace fargpu::listener
