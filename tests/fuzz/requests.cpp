// A program's requests, through the worker's dispatch and handlers to the software device. They run one after another,
// and then their headers go through a backlog.

#include "backend/worker/backlog.h"
#include "backend/worker/job.h"
#include "tests/fuzz/frame_mutator.h"
#include "transport/base/text.h"

namespace fargpu::fuzz {
namespace {

using Request = wire::RequestHeader;

constexpr const char* kLinkedDriver = "libcuda.so.1";

worker::Driver& driver() {
  static worker::Driver loaded = *worker::Driver::load(kLinkedDriver);
  return loaded;
}

void stallAndFinish(const std::vector<Bytes>& frames) {
  worker::Backlog backlog;
  std::deque<worker::Backlog::Entry*> running;
  const auto finishOldest = [&] {
    for (worker::Backlog::Entry* ready : backlog.finish(running.front())) running.push_back(ready);
    running.pop_front();
  };
  for (const Bytes frame : frames) {
    if (!backlog.hold(frame)) running.push_back(backlog.addStalled(loadAt<Request>(frame.data())));
    if (running.size() > 3) finishOldest();
  }
  while (!running.empty()) finishOldest();
  insist(backlog.empty() && backlog.bytes() == 0, "every request that is held back runs in the end");
}

void serve(std::string_view input) {
  static worker::Setup setup;
  static worker::Usage usage;
  for (; setup.gpus.count < 2; ++setup.gpus.count) {
    const std::string uuid = static_cast<char>(setup.gpus.count) + std::string("fargpu-software");
    uuidText(std::as_bytes(std::span(uuid))).copy(setup.gpus.list[setup.gpus.count].uuid.data(), 47);
  }
  auto bells = localPair();
  Endpoint endpoint(std::move(*Channel::map(Channel::createMemory()->get())), std::move(bells->at(0)),
                    std::move(bells->at(1)));
  worker::Nvml nvml(kLinkedDriver);
  worker::Session session(driver(), nvml, setup, usage, endpoint);

  Recording recording = Recording::in(input);
  deliver(endpoint.channel(), kBulkLane, recording.bulk);
  std::vector<Bytes> frames;
  for (std::string_view frame; !(frame = takeFrame<Request>(recording.control)).empty();) {
    const auto header = loadAt<Request>(frame.data());
    if (header.bodyBytes > wire::kMaxBody || header.bodyBytes % 8 != 0 || header.payloadBytes > wire::kMaxPayload)
      break;
    frames.push_back(std::as_bytes(std::span(frame)));
  }
  stallAndFinish(frames);
  try {
    for (const Bytes frame : frames) {
      worker::Job::run(session, std::vector(frame.begin(), frame.end()));  // A copy, so that its end is guarded.
      if (session.completions.watching()) session.completions.trySettle();
    }
  } catch (const kj::Exception&) {
    endSession(false);
  } catch (const std::exception&) {
    endSession(false);
  }
  endSession(recording.control.empty());
}

}  // namespace

bool feed(std::string_view input) {
  ::setenv("FARGPU_SOFT_DEVICES", "2", 1);
  driver();
  return inOwnProcess(serve, input);
}

std::vector<std::string> seeds() {
  return recordSessions(R"sh(
    for name in allocators arrays callbacks capture copies graphs host_memory launches linker; do
      for part in $(sed -En 's/^ *RUN\((\w+)\);/\1/p' ')sh" TESTS_FOLDER R"sh('/programs/driver_$name.cpp); do
        ONLY=$part record $name.$part "$BUILD/programs/driver_$name"
      done
    done
    record answers "$BUILD/programs/driver_answers"
    for subject in sensors start; do record nvml.$subject "$BUILD/bin/test_nvml_client" $subject; done
  )sh",
                        ".requests");
}

}  // namespace fargpu::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  return fargpu::fuzz::mutateFrames<fargpu::wire::RequestHeader>(data, size, most, seed);
}
