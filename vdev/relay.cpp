#include "vdev/relay.h"

#include <sys/socket.h>

#include <thread>

#include "transport/base/log.h"
#include "transport/link/pump.h"
#include "transport/wire/door.h"
#include "vdev/caller.h"

namespace fargpu::vdev {
namespace {

constexpr int kMaxPrograms = 1024;

Status answer(const Fd& door, bool accepted, std::string_view text, std::span<const int> fds = {}) {
  wire::DoorAnswer reply{.accepted = accepted ? 1U : 0U};
  text.copy(reply.text.data(), reply.text.size());
  return sendPacket(door.get(), bytesOf(reply), fds);
}

}  // namespace

bool Relay::admit(std::function<Fd()> open) {
  try {
    if (++programs_ > kMaxPrograms) throw std::length_error(fmt::format("{} are connected already", kMaxPrograms));
    std::thread([this, open = std::move(open)] {
      try {
        const Fd door = open();
        if (const Status served = door ? serve(door) : Ok{}; !served) {
          logLine(served.error().message);
          std::ignore = answer(door, false, served.error().message);
        }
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
  if (knock.purpose == wire::Knock::Purpose::kSession) return carry(door);
  return answer(door, true, fmt::format("{} to {}, over {}", door_, host_.invite.address.text(), describeCarrier()));
}

Status Relay::carry(const Fd& door) const {
  FARGPU_LET(admission, applyTo(host_, true, callerOf(door)));
  FARGPU_LET(memory, Channel::createMemory());
  FARGPU_LET(channel, Channel::map(memory.get()));
  FARGPU_LET(control, localPair());
  FARGPU_LET(bulk, localPair());
  FARGPU_TRY(answer(door, true, "", std::array{memory.get(), control[0].get(), bulk[0].get()}));
  control[0] = Fd();  // The bells must hang up when the program goes.
  bulk[0] = Fd();

  const std::jthread other([&] { carryLane(admission, channel, kBulkLane, std::move(bulk[1])); });
  carryLane(admission, channel, kControlLane, std::move(control[1]));
  return Ok{};
}

// When one lane ends the worker exits, which ends the other.
void Relay::carryLane(const Admission& admission, const Channel& channel, LaneIndex lane, Fd bell) const {
  const auto fail = [&](const std::string& cause) {
    channel.fail(fmt::format("lost the GPU host at {}: {}", host_.invite.address.text(), cause));
  };
  try {
    auto stream = openLane(host_, admission, lane);
    if (!stream)
      return fail("its worker did not start (" + stream.error().message + "); see the log of `fargpu serve`");
    Pump pump(channel, lane, std::move(bell), std::move(*stream));
    fail(pump.run().message);
  } catch (const std::exception& problem) {
    fail(problem.what());
  }
}

void serveSocket(Relay& relay, const Fd& listening) {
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
