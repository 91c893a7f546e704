#include "driver-shim/core/downloads.h"

namespace fargpu::shim {

void Downloads::expect(std::uint32_t ticket, MutableBytes destination) {
  Lane& lane = lanes_[wire::laneFor(destination.size())];
  lane.longest = std::max(lane.byStart.empty() ? 0 : lane.longest, destination.size());
  const auto start = reinterpret_cast<std::uintptr_t>(destination.data());
  byTicket_[ticket] = {destination, lane.byStart.emplace(start, destination.size())};
}

void Downloads::deliver(std::uint32_t ticket, Bytes bytes) {
  auto found = byTicket_.find(ticket);
  if (found == byTicket_.end()) return;  // It failed, and the news overtook these bytes.
  MutableBytes& left = found->second.left;
  if (bytes.size() > left.size()) throw wire::Malformed("a download is longer than was asked");
  copyBytes(left.data(), bytes);
  left = left.subspan(bytes.size());
  if (left.empty()) cancel(ticket);
}

void Downloads::cancel(std::uint32_t ticket) {
  if (auto removed = byTicket_.extract(ticket)) {
    const auto place = removed.mapped().place;
    lanes_[wire::laneFor(place->second)].byStart.erase(place);
  }
}

bool Downloads::overlap(Bytes range, LaneIndex index) const {
  const Lane& lane = lanes_[index];
  const auto start = reinterpret_cast<std::uintptr_t>(range.data());
  for (auto each = lane.byStart.upper_bound(start - std::min(start, lane.longest));
       each != lane.byStart.end() && each->first < start + range.size(); ++each) {
    if (each->first + each->second > start) return true;
  }
  return false;
}

}  // namespace fargpu::shim
