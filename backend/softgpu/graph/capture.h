#pragma once

#include "backend/softgpu/graph/graph.h"

namespace fargpu::soft {

struct Capture {
  std::uint64_t id;
  std::shared_ptr<Graph> graph;
  bool ownsGraph;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  const StreamQueue* origin;
  bool invalidated = false;
  std::vector<CUgraphNode> captured;
  std::vector<CUgraphNode> excused;  // Dropped from a stream's dependencies on purpose, so they need no joining.
};

// Where in a capture an event was recorded.
struct CapturePoint {
  std::weak_ptr<Capture> capture;
  Dependencies dependencies;
};

// The streams that are capturing, and CUDA's rules for them. A call that breaks a rule invalidates the captures that
// it conflicts with. The functions that return a bool say whether they dealt with the call in place of the stream.
class Captures {
 public:
  struct Member {
    Stream stream;
    std::shared_ptr<Capture> capture;
    // What the next node depends on, as the two arrays that cuStreamGetCaptureInfo shows.
    std::vector<CUgraphNode> nodes;
    std::vector<CUgraphEdgeData> edges;

    Dependencies dependencies() const { return *dependenciesFrom(nodes.data(), edges.data(), nodes.size()); }
    void dependOn(const Dependencies& more, bool instead);
  };

  Captures(Handles& handles, std::recursive_mutex& graphMutex) : handles_(handles), mutex_(graphMutex) {}
  static CUstreamCaptureMode& modeOfThisThread();

  // `graph` is null for a new one.
  Outcome<> begin(const Stream& stream, CUstreamCaptureMode mode, std::shared_ptr<Graph> graph,
                  const Dependencies& after);
  Outcome<CUgraph> end(const Stream& stream);
  // For a stream or a context that is going away.
  void abandon(const StreamQueue* queue, const Context* context);

  // Null if the stream is not capturing. Invalidates nothing. Valid while the caller holds the graph mutex.
  Outcome<Member*> peek(const Stream& stream);
  bool isBuilding(const Graph& graph);
  Outcome<> setDependencies(const Stream& stream, const Dependencies& dependencies, bool instead);

  // Every use of a stream goes through one of these five.
  Outcome<bool> isCapturing(const Stream& stream);
  Outcome<bool> add(const Stream& stream, const SharedCommand& command);
  Outcome<bool> record(const Stream& stream, Event& event);
  Outcome<bool> wait(const Stream& stream, const Event& event);
  Outcome<> refuseOn(const Stream& stream);

  // For a call that involves all of a context's streams, for one that looks at an event from the host, and for one that
  // CUDA calls potentially unsafe, which the thread's mode decides about.
  Outcome<> refuseIn(const Context& context);
  Outcome<> refuseFor(const Event& event);
  Outcome<> refuseIfUnsafe();

 private:
  using Lock = std::lock_guard<std::recursive_mutex>;

  Outcome<Member*> use(const Stream& stream);
  Outcome<> invalidateIf(const std::function<bool(const Member&)>& conflicts, CUresult status);
  void join(const Stream& stream, const std::shared_ptr<Capture>& capture, const Dependencies& after);
  void finish(const std::shared_ptr<Capture>& capture, bool keepGraph);

  Handles& handles_;
  std::atomic<bool> any_ = false;  // Spares everyone the mutex while nothing is being captured.
  std::recursive_mutex& mutex_;    // Guards everything below.
  std::map<const StreamQueue*, Member> members_;
  std::uint64_t lastId_ = 0;
};

}  // namespace fargpu::soft
