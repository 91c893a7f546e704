#pragma once

#include "tests/fuzz/target.h"
#include "transport/ring/channel.h"
#include "transport/wire/door.h"

// Sessions as inputs: what one end wrote into its two lanes.
namespace fargpu::fuzz {

struct Recording {
  std::string_view control, bulk;

  static Recording in(std::string_view input) {
    const std::string_view control = take(input, take<std::uint32_t>(input));
    return {control, input};
  }
  std::string text() const {
    std::string text;
    append(text, static_cast<std::uint32_t>(control.size()));
    return text.append(control).append(bulk);
  }
};

// Takes a whole frame, or nothing.
template <typename Header>
std::string_view takeFrame(std::string_view& lane) {
  const std::size_t size = lane.size() >= sizeof(Header) ? loadAt<Header>(lane.data()).frameBytes() : SIZE_MAX;
  return take(lane, size <= lane.size() ? size : 0);
}

// Does what a pump would. What does not fit is dropped.
inline void deliver(const Channel& channel, LaneIndex lane, std::string_view bytes) {
  const Ring ring = channel.incoming(lane);
  ring.written() += bytes.copy(reinterpret_cast<char*>(ring.at(ring.written())),
                               ring.capacity() - (ring.written() - ring.released()));
  channel.wakeEndpoint();
}

// Points FARGPU_NODE at a door whose answer, with the rings' memory and bells, is waiting already.
inline Result<std::array<Fd, 2>> doorTo(const std::array<int, 1 + kLaneCount>& rings) {
  FARGPU_LET(door, localPair());
  FARGPU_TRY(sendPacket(door[0].get(), bytesOf(wire::DoorAnswer{.accepted = 1}), rings));
  ::setenv("FARGPU_NODE", (std::string(wire::kInheritedDoor) + std::to_string(door[1].get())).c_str(), 1);
  return std::move(door);
}

// Runs a shell script under `fargpu run`, in an empty folder, with `record STEM PROGRAM...` defined.
// Returns the files whose names end with `side`, if they are small enough to be seeds.
std::vector<std::string> recordSessions(const std::string& script, const char* side);

// A session cannot be undone, so each gets a process, whose coverage is handed back. One that blocks or computes for
// long is ended and counts as sound, since a tenant may do both. `body` must call endSession().
bool inOwnProcess(void (*body)(std::string_view), std::string_view input);
[[noreturn]] void endSession(bool sound);

}  // namespace fargpu::fuzz
