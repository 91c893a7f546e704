// A host's notices and replies, read by the shim while a program runs. The last byte picks the program. The harness
// stands in for the relay, and hands each notice over once the request that it is about has been sent.

#include <thread>

#include "tests/fuzz/frame_mutator.h"
#include "tests/fuzz/notices_programs.h"
#include "transport/wire/frame.h"

namespace fargpu::fuzz {
namespace {

using namespace std::chrono_literals;
using Notice = wire::NoticeHeader;

// Waits a little for the request, then goes on without it, as a hostile host might.
void playHost(const Channel& channel, Recording recording) {
  const Ring requests = channel.outgoing(kControlLane), uploads = channel.outgoing(kBulkLane);
  std::uint32_t lastTicket = 0;
  const auto await = [&](std::uint32_t ticket) {
    for (int tries = 0; lastTicket < ticket && tries < 500; ++tries) {
      if (requests.released() == requests.written()) std::this_thread::sleep_for(20us);
      while (requests.released() < requests.written()) {
        const auto request = loadAt<wire::RequestHeader>(requests.at(requests.released()));
        lastTicket = std::max(lastTicket, request.ticket);
        requests.released() += request.frameBytes();
      }
      uploads.released() = uploads.written().load();
    }
  };
  while (!recording.control.empty()) {
    std::string_view notice = takeFrame<Notice>(recording.control);
    if (notice.empty()) notice = std::exchange(recording.control, {});
    const auto header = [copy = notice]() mutable { return take<Notice>(copy); }();
    if (header.ticket - lastTicket < 16) await(header.ticket);
    if (header.bulkPosition > 0) deliver(channel, kBulkLane, std::exchange(recording.bulk, {}));
    deliver(channel, kControlLane, notice);
  }
  std::this_thread::sleep_for(1ms);
  channel.fail("the input has ended");
}

void run(std::string_view input) {
  const Result<Fd> memory = Channel::createMemory();
  const Result<Channel> channel = Channel::map(memory->get());
  const auto bells = localPair();
  const auto door = doorTo({memory->get(), bells->at(0).get(), bells->at(0).get()});
  const Recording recording = Recording::in(input);
  const std::size_t program = input.empty() ? 0 : static_cast<unsigned char>(input.back());
  std::thread(playHost, std::cref(*channel),
              Recording{recording.control, recording.bulk.substr(0, recording.bulk.size() / 8 * 8)})
      .detach();
  runProgram(program % kPrograms);
  endSession(true);
}

}  // namespace

bool feed(std::string_view input) { return inOwnProcess(run, input); }

std::vector<std::string> seeds() {
  std::vector<std::string> inputs = recordSessions("for i in $(seq 0 " + std::to_string(kPrograms - 1) +
                                                       R"(); do record $i "$BUILD/bin/fuzz_notices_program" $i; done)",
                                                   ".notices");
  insist(inputs.size() == kPrograms, "each program gives a seed");
  for (std::size_t program = 0; program < kPrograms; ++program) inputs[program] += static_cast<char>(program);
  return inputs;
}

}  // namespace fargpu::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  return fargpu::fuzz::mutateFrames<fargpu::wire::NoticeHeader>(data, size, most, seed);
}
