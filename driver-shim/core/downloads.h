#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "transport/wire/codec.h"
#include "transport/wire/frame.h"
#include "transport/wire/rows.h"

namespace fargpu::shim {

// The downloads whose bytes have not all arrived. The worker names one by its ticket, and never learns its address.
class Downloads {
 public:
  void expect(std::uint32_t ticket, const wire::Rows& destination);
  void deliver(std::uint32_t ticket, Bytes bytes);
  void cancel(std::uint32_t ticket);

  bool empty() const { return byTicket_.empty(); }
  bool pending(std::uint32_t ticket) const { return byTicket_.contains(ticket); }

  // Whether one may still write into `range`: on `lane`, or on either.
  bool overlap(const wire::Rows& range, LaneIndex lane) const;
  bool overlap(const wire::Rows& range) const {
    return !empty() && (overlap(range, kControlLane) || overlap(range, kBulkLane));
  }

 private:
  using ByStart = std::multimap<std::uintptr_t, std::size_t>;
  struct Download {
    wire::Rows rows;
    std::size_t done;
    ByStart::iterator place;
  };
  struct Lane {
    ByStart byStart;
    std::size_t longest = 0;  // Bounds how far back an overlap can start.
  };

  std::unordered_map<std::uint32_t, Download> byTicket_;
  std::array<Lane, kLaneCount> lanes_;
};

}  // namespace fargpu::shim
