#include "backend/worker/quota.h"

#include "transport/base/local_socket.h"

namespace fargpu::worker {

template <typename Answer>
Answer Quota::ask(const Charge& question) {
  const std::lock_guard lock(mutex_);
  Answer answer;
  const bool answered =
      sendPacket(kLedgerFd, bytesOf(question)) && receivePacket(kLedgerFd, mutableBytesOf(answer), kForever);
  return answered ? answer : Answer{};
}

bool Quota::charge(const Charge& charge) {
  return limits_[charge.resource] == 0 || charge.amount == 0 || ask<Balance>(charge).granted;
}

std::int64_t Quota::available() { return limited() ? ask<Balance>({}).available : INT64_MAX / 2; }

std::vector<ClientProcess> Quota::processes(unsigned gpu) {
  const auto answer = ask<ClientProcesses>({.kind = Charge::Kind::kList, .key = gpu});
  return {answer.list.begin(), answer.list.begin() + std::min(answer.count, answer.list.size())};
}

std::shared_ptr<Counted> Counted::take(Quota& quota, Resource resource, std::uint64_t amount, GpuUsage* shown) {
  auto counted = std::make_shared<Counted>(quota, resource, shown);
  return counted->resize(amount) ? counted : nullptr;
}

std::shared_ptr<Counted> Counted::join(Quota& quota, Claim claim) {
  if (claim.key == 0) return take(quota, kGpuMemory, claim.bytes);
  if (!quota.charge({Charge::Kind::kJoin, kGpuMemory, claim.bytes, claim.key})) return nullptr;
  auto counted = std::make_shared<Counted>(quota, kGpuMemory, nullptr);
  counted->amount_ = claim.bytes;
  counted->key_ = claim.key;
  return counted;
}

Counted::~Counted() {
  if (shown_ != nullptr) shown_->bytes -= amount_;
  quota_.charge(key_ != 0 ? Charge{Charge::Kind::kLeave, resource_, amount_, key_}
                          : Charge{Charge::Kind::kTake, resource_, -amount_});
}

bool Counted::change(Charge::Kind kind, std::uint64_t amount) {
  if (amount > INT64_MAX) return false;
  const std::int64_t more = static_cast<std::int64_t>(amount) - amount_;
  if (!quota_.charge({kind, resource_, more})) return false;
  if (shown_ != nullptr) shown_->bytes += more;
  amount_ += more;
  return true;
}

Claim Counted::publish() {
  std::call_once(published_, [&] {
    std::uint64_t key = 0;
    fillRandom(mutableBytesOf(key));
    if (key_ == 0 && quota_.charge({Charge::Kind::kPublish, resource_, amount_, key})) key_ = key;
  });
  return {key_, amount_};
}

}  // namespace fargpu::worker
