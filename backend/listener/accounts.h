#pragma once

#include <map>
#include <mutex>
#include <set>

#include "backend/worker/setup.h"

namespace fargpu::listener {

// How much of each resource each invite, and each of its nodes, is using. Nothing that a worker asks is trusted.
class Accounts {
  struct Account;

 public:
  // One session's share. It is given back when the session ends.
  class Share {
   public:
    static constexpr std::size_t kMaxHolds = 65536;

    Share(Accounts& accounts, const Application& application, const worker::Limits& ofInvite);
    Share(const Share&) = delete;
    ~Share() { clear(); }

    // The tightest of each.
    const worker::Limits& limits() const { return limits_; }

    worker::Balance charge(const worker::Charge& charge);

    // GPU memory that the worker was seen to have, and has not asked for. It counts until the next call.
    void setUnreported(std::int64_t bytes);

    // The most GPU memory that the worker has owned up to since the last call.
    std::int64_t takePeak();

    void clear();

   private:
    struct Line {
      std::shared_ptr<Account> account;
      worker::Limits limits;
    };

    std::int64_t available(worker::Resource resource) const;
    void add(worker::Resource resource, std::int64_t amount);
    bool hold(const worker::Claim& claim, bool regardless);
    void release(const worker::Claim& claim);
    bool apply(const worker::Charge& charge);

    Accounts& accounts_;
    std::vector<Line> lines_;
    worker::Limits limits_{};
    std::array<std::int64_t, worker::kResourceCount> own_{};
    std::multiset<worker::Claim> holds_;
    std::int64_t held_ = 0, unreported_ = 0, peak_ = 0;
  };

 private:
  struct Account {
    std::array<std::int64_t, worker::kResourceCount> used{};
    std::map<worker::Claim, std::size_t> holders;  // Memory that several processes hold counts once.
  };

  std::shared_ptr<Account> open(const std::string& name);

  std::mutex mutex_;  // Guards all accounts and shares.
  std::map<std::string, std::weak_ptr<Account>> accounts_;
};

}  // namespace fargpu::listener
