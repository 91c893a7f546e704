#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "transport/wire/frame.h"

namespace fargpu::worker {

// Keeps requests in order while some are stalled in the driver. A request waits for the earlier ones that use the same
// stream, event or lane, and for no others. Not thread-safe.
class Backlog {
 public:
  struct Entry {
    wire::RequestHeader header;
    std::vector<std::byte> frame;  // Empty if it was started at once.
    std::size_t waitsFor = 0;
    std::vector<Entry*> followers;
    std::list<Entry>::iterator place;
  };

  // A request that was started at once, and has not come back.
  Entry* addStalled(const wire::RequestHeader& request);

  // Keeps a copy of `frame` and returns true if it must wait for something earlier.
  bool hold(Bytes frame);

  // Returns the entries that may run now.
  std::vector<Entry*> finish(Entry* entry);

  bool empty() const { return entries_.empty(); }
  std::size_t bytes() const { return bytes_; }

 private:
  // Works as a reader-writer lock would, on a queue: a sole user follows all before it, a sharer only sole users.
  struct Users {
    Entry* sole = nullptr;
    std::unordered_set<Entry*> sharing;  // Since `sole`.
  };

  template <typename Visit>
  void forEachPredecessor(const wire::RequestHeader& request, Visit visit) const;
  Entry* add(const wire::RequestHeader& request);

  std::list<Entry> entries_;
  std::unordered_map<std::uint64_t, Users> users_;  // By resource.
  std::size_t bytes_ = 0;
};

}  // namespace fargpu::worker
