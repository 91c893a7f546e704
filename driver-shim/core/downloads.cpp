#include "driver-shim/core/downloads.h"

namespace fargpu::shim {

void Downloads::expect(std::uint32_t ticket, const wire::Rows& destination) {
  Lane& lane = lanes_[wire::laneFor(destination.bytes())];
  const std::size_t extent = destination.extent().value_or(0);
  lane.longest = std::max(lane.byStart.empty() ? 0 : lane.longest, extent);
  byTicket_[ticket] = {destination, 0, lane.byStart.emplace(destination.address, extent)};
}

void Downloads::deliver(std::uint32_t ticket, Bytes bytes) {
  auto found = byTicket_.find(ticket);
  if (found == byTicket_.end()) return;  // It failed, and the news overtook these bytes.
  Download& download = found->second;
  if (bytes.size() > download.rows.bytes() - download.done)
    throw wire::Malformed("a download is longer than was asked");
  download.rows.forEachStretch(download.done, bytes.size(), [&](void* row, std::size_t done, std::size_t length) {
    std::memcpy(row, &bytes[done], length);
  });
  download.done += bytes.size();
  if (download.done == download.rows.bytes()) cancel(ticket);
}

void Downloads::cancel(std::uint32_t ticket) {
  if (auto removed = byTicket_.extract(ticket)) {
    lanes_[wire::laneFor(removed.mapped().rows.bytes())].byStart.erase(removed.mapped().place);
  }
}

bool Downloads::overlap(const wire::Rows& range, LaneIndex index) const {
  const Lane& lane = lanes_[index];
  const std::uintptr_t start = range.address, end = start + range.extent().value_or(0);
  for (auto each = lane.byStart.upper_bound(start - std::min(start, lane.longest));
       each != lane.byStart.end() && each->first < end; ++each) {
    if (each->first + each->second > start) return true;
  }
  return false;
}

}  // namespace fargpu::shim
