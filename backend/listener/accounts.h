#pragma once

#include <map>
#include <mutex>

#include "backend/worker/setup.h"

namespace fargpu::listener {

// How much GPU memory each invite, and each of its nodes, is using.
class Accounts {
 public:
  // One session's share. It is given back when the session ends.
  class Share {
   public:
    Share(Accounts& accounts, const Application& application, std::uint64_t inviteLimit) : accounts_(accounts) {
      if (inviteLimit != 0) limits_[application.name] = inviteLimit;
      if (application.nodeMemory != 0)
        limits_[application.name + "/" + std::to_string(application.node)] = application.nodeMemory;
    }
    Share(const Share&) = delete;
    ~Share() { charge(-used_); }

    // The tightest of its limits; 0 if it has none.
    std::uint64_t limit() const {
      std::uint64_t least = 0;
      for (const auto& [account, limit] : limits_) least = least == 0 ? limit : std::min(least, limit);
      return least;
    }

    // A worker cannot give back more than it took.
    worker::Balance charge(std::int64_t bytes) {
      const std::lock_guard lock(accounts_.mutex_);
      bytes = std::max(bytes, -used_);
      if (limits_.empty() || (bytes > 0 && static_cast<std::uint64_t>(bytes) > available()))
        return {false, available()};
      used_ += bytes;
      for (const auto& [account, limit] : limits_) {
        accounts_.used_[account] += bytes;
        if (accounts_.used_[account] == 0) accounts_.used_.erase(account);
      }
      return {true, available()};
    }

   private:
    std::uint64_t available() const {
      std::uint64_t least = INT64_MAX / 2;
      for (const auto& [account, limit] : limits_) {
        const auto used = accounts_.used_.find(account);
        least = std::min(least, limit - std::min(limit, used == accounts_.used_.end() ? 0 : used->second));
      }
      return least;
    }

    Accounts& accounts_;
    std::map<std::string, std::uint64_t> limits_;
    std::int64_t used_ = 0;
  };

 private:
  std::mutex mutex_;
  std::map<std::string, std::uint64_t> used_;
};

}  // namespace fargpu::listener
