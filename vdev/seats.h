#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>

namespace fargpu::vdev {

// Counts something that each user may hold only so many of. Must outlive the seats that it gives.
class Seats {
 public:
  using Seat = std::shared_ptr<void>;  // Given back with its last copy.

  Seats(int forEachUser, int inAll) : forEachUser_(forEachUser), inAll_(inAll) {}

  // Null if a limit is reached.
  Seat take(uid_t user) {
    {
      const std::lock_guard lock(mutex_);
      if (total_ >= inAll_ || held_[user] >= forEachUser_) return nullptr;
      ++held_[user];
      ++total_;
    }
    return {this, [user](Seats* seats) { seats->giveBack(user); }};
  }

 private:
  void giveBack(uid_t user) {
    const std::lock_guard lock(mutex_);
    if (--held_[user] == 0) held_.erase(user);
    --total_;
  }

  const int forEachUser_, inAll_;
  std::mutex mutex_;
  std::map<uid_t, int> held_;  // Guarded by mutex_, as is total_.
  int total_ = 0;
};

}  // namespace fargpu::vdev
