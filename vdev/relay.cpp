#include "vdev/relay.h"

#include <sys/socket.h>

#include <thread>

#include "transport/base/log.h"
#include "transport/wire/door.h"
#include "vdev/caller.h"
#include "vdev/link.h"

namespace fargpu::vdev {
namespace {

constexpr int kMaxPrograms = 1024;

Status answer(const Fd& door, bool accepted, std::string_view text, std::span<const int> fds = {}) {
  wire::DoorAnswer reply{.accepted = accepted ? 1U : 0U};
  text.copy(reply.text.data(), reply.text.size());
  return sendPacket(door.get(), bytesOf(reply), fds);
}

Status turnAway(const Fd& door, const Error& cause) {
  logLine(cause.message);
  return answer(door, false, cause.message);
}

}  // namespace

bool Relay::admit(std::function<Fd()> open) {
  try {
    if (++programs_ > kMaxPrograms) throw std::length_error(fmt::format("{} are connected already", kMaxPrograms));
    std::thread([this, open = std::move(open)] {
      try {
        const Fd door = open();
        if (const Status served = door ? serve(door) : Ok{}; !served) std::ignore = turnAway(door, served.error());
      } catch (const std::exception& problem) {
        log("could not serve a program: {}", problem.what());
      }
      --programs_;
    }).detach();
    return true;
  } catch (const std::exception& problem) {
    --programs_;
    log("turned a program away: {}", problem.what());
    return false;
  }
}

Status Relay::serve(const Fd& door) const {
  wire::Knock knock;
  FARGPU_TRY(receivePacket(door.get(), mutableBytesOf(knock), kSetUpTime));
  if (knock.version != wire::kDoorVersion) {
    return Error{"the program's libcuda.so.1 and the relay are from different releases of fargpu"};
  }
  if (knock.purpose == wire::Knock::Purpose::kSession) return carry(door, callerOf(door, knock));
  return answer(door, true, fmt::format("{} to {}, over {}", door_, host_.invite.address.text(), describeCarrier()));
}

Status Relay::carry(const Fd& door, Caller caller) const {
  FARGPU_LET(memory, Channel::createMemory());
  FARGPU_LET(channel, Channel::map(memory.get()));
  FARGPU_LET(control, localPair());
  FARGPU_LET(bulk, localPair());

  // In this order, an exception breaks the promises, and so releases the lanes, before it waits for them.
  std::array<std::jthread, kLaneCount> lanes;
  std::promise<std::optional<Admission>> keys, admitted;
  const Prospect prospect{keys.get_future(), admitted.get_future()};
  for (const LaneIndex lane : {kControlLane, kBulkLane}) {
    Fd& bell = (lane == kControlLane ? control : bulk)[1];
    lanes[lane] = std::jthread(&Link::carry, Link(host_, channel, lane), prospect, std::move(bell));
  }

  bool applied = false;
  const Result<Admission> admission = applyTo(host_, true, caller, [&](const Admission& derived) {
    keys.set_value(derived);
    applied = true;
  });
  if (!applied) keys.set_value(std::nullopt);
  admitted.set_value(admission ? std::optional(*admission) : std::nullopt);

  // The bells must hang up when the program goes, so our copies of its ends close here.
  const std::array<Fd, kLaneCount> bells = {std::move(control[0]), std::move(bulk[0])};
  if (!admission) return turnAway(door, admission.error());
  return answer(door, true, "", std::array{memory.get(), bells[0].get(), bells[1].get()});
}

void serveSocket(Relay& relay, const Fd& listening) {
  std::ignore = unverifiedSession();  // OpenSSL takes milliseconds to start, which it can do while the program does.
  for (;;) {
    const int door = ::accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (door < 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    } else if (!relay.admit([door] { return Fd(door); })) {
      ::close(door);
    }
  }
}

}  // namespace fargpu::vdev
