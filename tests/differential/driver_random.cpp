// driver_random [SEED]: random calls over several streams and threads. No two pieces of work race for a buffer, so the
// seed alone decides the output: each call's result, and digests of what the CPU reads. A model checks those bytes too.
#include <deque>
#include <set>
#include <utility>

#include "tests/differential/steps.h"

namespace {

constexpr std::size_t kRounds = 6, kActions = 40, kBlocks = 14, kStreamsEach = 2, kMostThreads = 3, kLongestGraph = 6;
constexpr std::size_t kSmallest = 64;

void expectModel(const Buffer& buffer, std::span<const Word> seen) {
  const long long difference = firstDifference(seen, buffer.model);
  if (difference >= 0) {
    std::printf("%sword %lld of %zu in %s memory is %08x, not %08x\n", transcript.c_str(), difference, seen.size(),
                kKindNames[static_cast<int>(buffer.kind())], seen[difference], buffer.model[difference]);
  }
  EXPECT_EQ(difference, -1);
  const std::string_view bytes(reinterpret_cast<const char*>(seen.data()), seen.size_bytes());
  transcript += "digest " + std::to_string(std::hash<std::string_view>()(bytes)) + '\n';
}

// Gives each of `parts` its piece of a new block, and its first contents.
void allocate(Dice& dice, const std::vector<Buffer*>& parts, CUstream stream) {
  std::size_t bytes = 0;
  for (Buffer* part : parts) {
    const std::size_t count = (kSmallest + dice.size()) / sizeof(Word);
    *part = {.offset = bytes, .model = series(count, dice.word())};
    bytes += part->bytes();
  }
  auto kind = static_cast<Kind>(dice.below(kKindNames.size()));
  if (kind == Kind::kPooled && parts.size() > 1) kind = Kind::kDevice;
  const auto block = std::make_shared<Block>(kind, bytes, stream);
  for (Buffer* part : parts) {
    part->block = block;
    if (block->onHost()) {
      assign({part->host(), part->model.size()}, part->model);
    } else {
      CALL(cuMemcpyHtoDAsync, part->address(), part->model.data(), part->bytes(), stream);
      part->stream = stream;
    }
  }
}

// One thread for one round, with the streams and buffers that are its own in that round.
class Actor {
 public:
  Actor(std::uint64_t seed, std::span<CUstream> streams, bool alone) : dice_(seed), streams_(streams), alone_(alone) {}

  void take(Buffer& buffer) { buffers_.push_back(&buffer); }

  std::string play() {
    if (buffers_.size() < 2) return {};
    CU(cuMemAlloc, &nextSlot_, kActions * kLongestGraph * sizeof(CUdeviceptr));
    for (std::size_t i = 0; i < kActions; ++i) act();
    forgetGraphs();
    for (Buffer* buffer : buffers_) {
      if (buffer->stream != nullptr && buffer->event == nullptr) buffer->event = endOf(buffer->stream);
      if (buffer->stream == CU_STREAM_PER_THREAD) buffer->stream = nullptr;
    }
    return std::exchange(transcript, {});
  }

 private:
  struct Graph {
    CUgraphExec exec;
    std::vector<Step> steps;
  };

  void act() {
    Buffer& buffer = *dice_.among(buffers_);
    switch (dice_.below(20)) {
      case 0:
      case 1:
      case 2:
        return read(buffer);
      case 3:
      case 4:
        return write(buffer);
      case 5:
        return reallocate(buffer);
      case 6:
        return captureGraph();
      case 7:
      case 8:
        return graphs_.empty() ? replaceStream() : launchGraph(dice_.among(graphs_));
      case 9:
        return makeMistake(buffer);
      default:
        return run(newStep());
    }
  }

  CUstream anyStream() {
    if (dice_.oneIn(6)) return dice_.oneIn(2) ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD;
    return dice_.among(streams_);
  }

  CUevent marked(CUstream stream) {
    CALL(cuEventRecord, event_, stream);
    return event_;
  }

  void giveToStream(Buffer& buffer, CUstream stream) {
    if (buffer.stream != stream && (buffer.stream != nullptr || buffer.event != nullptr)) {
      CALL(cuStreamWaitEvent, stream, buffer.event != nullptr ? buffer.event : marked(buffer.stream), 0);
    }
    buffer.stream = stream;
    buffer.event = nullptr;
  }

  // By one of the ways in which a program can learn that work is done.
  void giveToCpu(Buffer& buffer) {
    const auto poll = [](const char* name, const std::function<CUresult()>& query) {
      CUresult result = CUDA_SUCCESS;
      await([&] { return (result = query()) != CUDA_ERROR_NOT_READY; });
      CUDA(noted(name, result));
    };
    CUstream stream = buffer.stream;
    if (stream == nullptr && buffer.event == nullptr) return;
    const std::size_t way = dice_.below(buffer.event != nullptr ? 2 : 5);
    if (way < 2) {
      CUevent event = buffer.event != nullptr ? buffer.event : marked(stream);
      way == 0 ? CALL(cuEventSynchronize, event) : poll("cuEventQuery", [&] { return DRIVER(cuEventQuery, event); });
    } else if (way == 2) {
      poll("cuStreamQuery", [&] { return DRIVER(cuStreamQuery, stream); });
    } else if (way == 3) {
      CALL(cuStreamSynchronize, stream);
    } else {
      const auto done = std::make_shared<std::atomic<bool>>(false);
      onHost(stream, [done] { *done = true; });
      await([&] { return done->load(); });
    }
    buffer.becomeIdle();
  }

  bool tryGivingToCpu(Buffer& buffer) {
    if (buffer.block->onHost()) {
      giveToCpu(buffer);
      return true;
    }
    if (buffer.kind() != Kind::kManaged || !alone_) return false;
    CALL(cuCtxSynchronize);
    buffer.becomeIdle();
    return true;
  }

  Step newStep() {
    for (;;) {
      Buffer &first = *dice_.among(buffers_), &second = *dice_.among(buffers_);
      const bool two = &first != &second, reachable = first.kind() != Kind::kPageable;
      const std::size_t way = dice_.below(14);
      if (way < 4 && two) return lineCopy(dice_, first, second);
      if (way == 4 && two) return boxCopy(dice_, first, second);
      if (way == 5 && reachable) return byteMemset(dice_, first);
      if (way == 6 && reachable) return wordMemset(dice_, first);
      if ((way == 7 || way == 8) && reachable) return foldKernel(dice_, first);
      if (way == 9 && two && reachable && second.kind() != Kind::kPageable) return copyKernel(dice_, first, second);
      if (way == 10 && reachable) return indirectKernel(dice_, first, std::exchange(nextSlot_, nextSlot_ + 8));
      if (way == 11 && first.block->onHost()) return hostFunction(dice_, first);
      if (way == 12 && reachable && first.kind() != Kind::kManaged) return valueWait(dice_, first);
      if (way == 13) return delay();
    }
  }

  // A copy may touch pageable memory during its call, ahead of the stream.
  void run(const Step& step) {
    CUstream stream = anyStream();
    for (Buffer* buffer : step.uses) {
      if (buffer->kind() == Kind::kPageable) giveToCpu(*buffer);
      giveToStream(*buffer, stream);
    }
    step.issue(stream);
    step.predict();
  }

  void read(Buffer& buffer) {
    if (tryGivingToCpu(buffer)) return expectModel(buffer, {buffer.host(), buffer.model.size()});
    giveToStream(buffer, anyStream());
    expectModel(buffer, download(buffer.address(), buffer.model.size(), buffer.stream));
    buffer.becomeIdle();
  }

  void write(Buffer& buffer) {
    const Range range = Range::of(dice_, buffer.model.size(), buffer.model.size());
    const Words words = series(range.size, dice_.word());
    assign(std::span(buffer.model).subspan(range.at, range.size), words);
    if (tryGivingToCpu(buffer)) return assign({buffer.host() + range.at, range.size}, words);
    giveToStream(buffer, anyStream());
    CALL(cuMemcpyHtoDAsync, buffer.address() + range.at * sizeof(Word), words.data(), range.size * sizeof(Word),
         buffer.stream);
  }

  void reallocate(Buffer& buffer) {
    std::vector<Buffer*> parts;
    for (Buffer* each : buffers_) {
      if (each->block == buffer.block) parts.push_back(each);
    }
    if (std::ssize(parts) != buffer.block.use_count()) return;  // Another thread has the rest.
    forgetGraphs();
    CUstream stream = anyStream();
    for (Buffer* part : parts) part->kind() == Kind::kPooled ? giveToStream(*part, stream) : giveToCpu(*part);
    buffer.block->free(stream);
    allocate(dice_, parts, anyStream());
  }

  // The steps fall on two branches, with an edge wherever one needs what the other used.
  void captureGraph() {
    std::vector<Step> steps;
    std::set<Buffer*> used;
    // fargpu refuses a graph whose copies overlap in part in pageable memory.
    const auto reused = [&](Buffer* buffer) {
      return buffer->kind() == Kind::kPageable && !used.insert(buffer).second;
    };
    for (std::size_t left = 1 + dice_.below(kLongestGraph); left > 0; --left) {
      Step step = newStep();
      if (step.capturable && std::ranges::none_of(step.uses, reused)) steps.push_back(std::move(step));
    }
    const std::array branches = {streams_[0], streams_[1]};
    std::map<Buffer*, std::size_t> lastBranch;
    CUgraph graph = nullptr;
    CALL(cuStreamBeginCapture, branches[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    CALL(cuStreamWaitEvent, branches[1], marked(branches[0]), 0);
    for (const Step& step : steps) {
      const std::size_t branch = dice_.below(2);
      for (Buffer* buffer : step.uses) {
        std::size_t& last = lastBranch.try_emplace(buffer, branch).first->second;
        if (last != branch) CALL(cuStreamWaitEvent, branches[branch], marked(branches[last]), 0);
        last = branch;
      }
      step.issue(branches[branch]);
    }
    CALL(cuStreamWaitEvent, branches[0], marked(branches[1]), 0);
    CALL(cuStreamEndCapture, branches[0], &graph);
    graphs_.push_back({instantiate(graph), std::move(steps)});
    CALL(cuGraphDestroy, graph);
    launchGraph(graphs_.back());
  }

  void launchGraph(const Graph& graph) {
    CUstream stream = anyStream();
    for (const Step& step : graph.steps) {
      for (Buffer* buffer : step.uses) giveToStream(*buffer, stream);
      step.predict();
    }
    CALL(cuGraphLaunch, graph.exec, stream);
  }

  void forgetGraphs() {
    for (const Graph& graph : std::exchange(graphs_, {})) CALL(cuGraphExecDestroy, graph.exec);
  }

  void replaceStream() {
    CUstream& stream = dice_.among(streams_);
    for (Buffer* buffer : buffers_) {
      if (buffer->stream != stream) continue;
      if (buffer->event == nullptr) buffer->event = endOf(stream);
      buffer->stream = nullptr;
    }
    CALL(cuStreamDestroy, stream);
    stream = newStream();
  }

  // None of these changes anything.
  void makeMistake(const Buffer& buffer) {
    CUstream stream = anyStream();
    CUdeviceptr address = 0;
    CUgraph graph = nullptr;
    float milliseconds = 0;
    const std::function<CUresult()> mistakes[] = {
        [&] { return NOTE(cuMemAlloc, &address, 0); },
        [&] { return NOTE(cuMemAlloc, &address, std::size_t{1} << 42); },
        [&] { return NOTE(cuMemAllocAsync, &address, std::size_t{1} << 42, stream); },
        [&] { return NOTE(cuMemFree, buffer.address() + 1); },
        [&] { return NOTE(cuMemFreeHost, reinterpret_cast<void*>(buffer.address() + 1)); },
        [&] { return NOTE(cuMemHostUnregister, &address); },
        [&] { return NOTE(cuMemsetD32Async, nextSlot_ + 1, 0, 1, stream); },
        [&] { return NOTE(cuMemsetD8Async, nextSlot_, 0, std::size_t{1} << 32, stream); },
        [&] { return NOTE(cuMemcpyDtoHAsync, &address, 0, sizeof address, stream); },
        [&] { return NOTE(cuStreamEndCapture, streams_[0], &graph); },
        [&] { return NOTE(cuStreamWaitEvent, stream, nullptr, 0); },
        [&] { return NOTE(cuEventElapsedTime, &milliseconds, newEvent(), newEvent()); },
        [&] { return noted("linger", tryLaunch("linger", 4096, stream, 0LL)); },
    };
    EXPECT(dice_.among(mistakes)() != CUDA_SUCCESS);
  }

  Dice dice_;
  std::span<CUstream> streams_;
  bool alone_;
  std::vector<Buffer*> buffers_;
  std::vector<Graph> graphs_;
  CUevent event_ = newEvent();
  CUdeviceptr nextSlot_ = 0;
};

// Work stays pending from one round to the next, in which other threads have the streams and buffers.
void playRound(Dice& dice, std::span<CUstream> streams, std::deque<Buffer>& buffers) {
  std::rotate(streams.begin(), streams.begin() + 1, streams.end());
  std::vector<Actor> actors;
  for (std::size_t i = 0, count = 1 + dice.below(kMostThreads); i < count; ++i) {
    actors.emplace_back(dice.word(), streams.subspan(i * kStreamsEach, kStreamsEach), count == 1);
  }
  for (Buffer& buffer : buffers) {
    const std::size_t taker = dice.below(actors.size());
    const auto own = streams.subspan(taker * kStreamsEach, kStreamsEach);
    if (std::ranges::count(own, buffer.stream) == 0) buffer.stream = nullptr;  // Its event stands in.
    actors[taker].take(buffer);
  }
  std::vector<std::string> transcripts(actors.size());
  std::vector<std::jthread> threads(actors.size());
  for (std::size_t i = 0; i < actors.size(); ++i) {
    threads[i] = std::jthread([&, i, context = currentContext()] {
      CU(cuCtxSetCurrent, context);
      transcripts[i] = actors[i].play();
    });
  }
  threads.clear();
  for (const std::string& each : transcripts) std::printf("thread\n%s", each.c_str());
}

}  // namespace

int main(int count, char** words) {
  start();
  Dice dice(count > 1 ? std::strtoull(words[1], nullptr, 10) : 0);
  std::array<CUstream, kMostThreads * kStreamsEach> streams{};
  for (CUstream& stream : streams) stream = newStream();
  std::deque<Buffer> buffers;
  for (std::size_t i = 0; i < kBlocks; ++i) {
    std::vector<Buffer*> parts(dice.oneIn(2) ? 1 : 2 + dice.below(2));
    for (Buffer*& part : parts) part = &buffers.emplace_back();
    allocate(dice, parts, streams[0]);
  }
  CU(cuCtxSynchronize);
  for (Buffer& buffer : buffers) buffer.becomeIdle();

  for (std::size_t round = 0; round < kRounds; ++round) playRound(dice, streams, buffers);

  CALL(cuCtxSynchronize);
  for (const Buffer& buffer : buffers) {
    const std::size_t size = buffer.model.size();
    const bool byCpu = buffer.block->onHost() || buffer.kind() == Kind::kManaged;
    expectModel(buffer, byCpu ? Words(buffer.host(), buffer.host() + size) : download(buffer.address(), size));
  }
  for (const Buffer& buffer : buffers) {
    if (buffer.offset == 0) buffer.block->free(nullptr);
  }
  std::fputs(transcript.c_str(), stdout);
}
