#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "transport/wire/cuda_api.h"
#include "transport/wire/frame.h"
#include "transport/wire/patch.h"

// The program's view of its CUDA objects. Handles are made here, from ids, so creating one need not wait.
namespace fargpu::shim {

using wire::Id;
using wire::ObjectKind;

// A call keeps what it looked up, since another thread may destroy it while this one waits.
template <typename T>
using Ref = std::shared_ptr<T>;

// Handles look like aligned user-space pointers, as some programs assume, but lie where nothing is mapped.
inline constexpr std::uintptr_t kHandleBase = 0xfa00'0000'0000;

template <typename Handle>
Handle handleOf(Id id) {
  return id == 0 ? nullptr : reinterpret_cast<Handle>(kHandleBase + 16 * std::uintptr_t{id});
}

inline Id idOf(const void* handle) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(handle) - kHandleBase;
  return offset % 16 == 0 && offset / 16 <= UINT32_MAX ? static_cast<Id>(offset / 16) : 0;
}

struct Callback;
struct Context;
class JitOptions;
struct Mirror;

struct Object {
  Id id = 0;
  ObjectKind kind{};
  Ref<Context> context;  // Null unless it lives in one.
};

// Something that a graph or a stream operation does beyond the device, each time that it runs.
struct Effect {
  Ref<Mirror> mirror;  // It copies to or from `span` of this.
  wire::Span span;
  bool writes = false;
  Ref<Callback> callback;
  bool waitsForHost = false;  // What follows it may read what the program has yet to write.
  bool needsVerdict = false;  // It uses events or allocates, so a launch is ordered with all calls and may fail.
};

// A graph, a node or an executable graph.
struct GraphPart : Object {
  std::multimap<Id, Effect> effects;  // By node; 0 if that is not known. Kept by the outermost graph.
  bool launched = false;
  std::map<Id, std::vector<std::uint64_t>> kernelShapes;  // Of an executable, by node: the last change that it took.

  // What a node's parameters point to once they have been asked for.
  std::vector<std::byte> array;
  std::vector<void*> pointers;
  std::size_t arrayBytes = 0;
  std::vector<CUgraph> bodies;
};

struct Capture {
  cuuint64_t serial = 0;
  Ref<GraphPart> graph;
  bool ownsGraph = false;
  Id origin = 0;
  CUstreamCaptureMode mode{};
  const void* thread = nullptr;
  bool open = true;
  bool hasBlockingStream = false;
  bool doubtful = false;  // The driver may have invalidated it.
};

// Stands for the driver's own stream object in a private table. Its caller may read it, so it is real memory.
struct StreamToken {
  std::array<std::byte, 512> zeros{};
  unsigned long long serial = 0;
};

struct Stream : Object {
  unsigned flags = 0;
  int priority = 0;
  std::uint64_t lastTicket = 0;  // Of the last request queued on it.
  bool busy = false;             // Whether it may have work that we have not seen finish.
  bool hasLoneUpload = false;    // All its work is one upload from pageable memory, which found the context idle.
  Id lastTimedEvent = 0;
  std::unique_ptr<StreamToken> token;

  Ref<Capture> lastCapture;
  std::vector<CUgraphNode> dependencies;  // As last reported to the program.
  std::vector<CUgraphEdgeData> edges;

  void join(const Ref<Capture>& joined) {
    lastCapture = joined;
    joined->hasBlockingStream |= (flags & CU_STREAM_NON_BLOCKING) == 0;
  }
  Capture* capture() const { return lastCapture && lastCapture->open ? lastCapture.get() : nullptr; }
};

struct Event : Object {
  bool recorded = false;
  bool completed = false;
  bool synchronized = false;  // Since its last record.
  std::uint32_t ticket = 0;   // Of the last record.
  Id stream = 0;
  std::uint64_t bulkPosition = 0;  // Where the downloads that it follows end.

  bool timed = false;
  Id since = 0;  // The timed event before it in its stream, and the record of that.
  std::uint32_t sinceTicket = 0;
  float milliseconds = -1;  // Between the two, once the worker has said.

  bool external = false;  // A graph or another process may record it, so only the driver knows its state.
  Ref<Capture> capture;   // That its last record went into.
};

struct StoredValue {
  using Destructor = void (*)(CUcontext, void* key, void* value);
  void* value = nullptr;
  Destructor destructor = nullptr;
};

struct Context : Object {
  struct Failure {
    Id stream;
    CUresult result;
  };
  using Operation = std::array<std::uint64_t, 3>;  // On a value in memory: the function, its flags and the block.

  CUdevice device = 0;
  unsigned flags = 0;
  bool primary = false;
  int retains = 0;
  int attachments = 0;
  Ref<Context> base;  // The primary context that a green one is a share of, which owns all but its streams.
  Id green = 0;
  bool entangled = false;  // Other contexts or processes can see its work or add to it.
  bool changing = false;   // A thread is opening or closing it.
  unsigned long long serial = 0;
  unsigned revision = 0;     // Counts the changes that outdate cached answers.
  Ref<Stream> legacyStream;  // Null unless it is open on the worker.
  std::map<void*, StoredValue> storage;
  std::set<Operation> provenOperations;
  std::vector<Ref<Mirror>> arenas;  // Of small managed blocks.

  CUresult sticky = CUDA_SUCCESS;
  std::vector<Failure> failures;  // Of queued calls, not yet reported.

  std::vector<Ref<Stream>> busyStreams;
  std::uint64_t lastTicket = 0;     // Of the last request queued in it.
  std::uint64_t settledTicket = 0;  // Every request before this has been run.
  std::uint64_t orphanTicket = 0;   // Of the last work on a stream since destroyed; 0 once that has finished.

  // A driver need not write out device printf for a query, so the next synchronisation must reach it.
  bool settledByQuery = false;

  bool open() const { return legacyStream != nullptr; }
  bool idle() const { return busyStreams.empty() && orphanTicket == 0 && !entangled; }
  Id ownerId() const { return base ? base->id : id; }

  // Whether a synchronisation would find nothing to wait for or to learn.
  bool quiet() const { return idle() && lastTicket <= settledTicket; }

  // The request `ticket` waited for `stream`, or for all streams if that is null.
  void settle(const Stream* stream, std::uint64_t ticket);

  // The sticky error, or else the oldest failure that `stream` would show (null: any), which is then forgotten.
  CUresult takeFailure(const Stream* stream);
  CUresult takeFailureOf(Id stream);
};

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <typename Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

// What we know of one piece of device code. A CUkernel and its CUfunctions share this, as they share settings.
struct Code {
  struct Parameter {
    std::uint32_t offset, size;
  };
  using PlainShape = std::array<std::uint32_t, 8>;  // Of a launch, without its attributes.
  struct Setting {
    Id target;
    CUdevice device;
    unsigned contextRevision;
    int value;
    bool operator==(const Setting&) const = default;
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::size_t argumentBytes = 0;
  bool attributeAsked = false;

  std::map<int, Setting> settings;  // The last of each kind.
  std::uint64_t revision = 0;       // Counts changes of settings, each of which empties the next three.
  StringMap<std::string> answers;
  std::unordered_set<std::string, StringHash, std::equal_to<>> provenShapes;  // Of launches and nodes.
  PlainShape lastProven{};

  // Notes that the driver has accepted a shape, unless a setting has changed since the revision `asked`.
  bool prove(const std::string& shape, std::uint64_t asked);
};

// A module or a library.
struct Module : Object {
  Ref<StringMap<Ref<Code>>> code = std::make_shared<StringMap<Ref<Code>>>();  // A library's modules share its map.
  StringMap<Id> functions;
  std::map<std::pair<unsigned long long, std::string>, wire::Span> globals;  // By their context's serial, and name.
  std::map<Id, Id> modules;                                                  // Of a library, by context.
  Id library = 0;                                                            // Of a module that came from one.
  std::size_t asked = 0;   // How many of its functions the program has asked for.
  std::size_t listed = 0;  // How far the worker has looked ahead.
};

// A function or a kernel.
struct Function : Object {
  Ref<Code> code;
  Id parent = 0;
  std::map<Id, Id> functions;  // Of a kernel, by context.
  bool asked = false;
};

struct GreenContext : Object {
  Ref<Context> share;
};

struct Link : Object {
  Ref<JitOptions> jit;
  std::string image;
};

template <typename Handle>
struct ObjectOf;
#define FARGPU_OBJECT(Handle, Type) \
  template <>                       \
  struct ObjectOf<Handle> : std::type_identity<Type> {}
FARGPU_OBJECT(CUcontext, Context);
FARGPU_OBJECT(CUstream, Stream);
FARGPU_OBJECT(CUevent, Event);
FARGPU_OBJECT(CUmodule, Module);
FARGPU_OBJECT(CUlibrary, Module);
FARGPU_OBJECT(CUfunction, Function);
FARGPU_OBJECT(CUkernel, Function);
FARGPU_OBJECT(CUgraph, GraphPart);
FARGPU_OBJECT(CUgraphNode, GraphPart);
FARGPU_OBJECT(CUgraphExec, GraphPart);
FARGPU_OBJECT(CUgreenCtx, GreenContext);
FARGPU_OBJECT(CUlinkState, Link);
#undef FARGPU_OBJECT

template <typename Handle>
using RefTo = Ref<typename ObjectOf<Handle>::type>;

}  // namespace fargpu::shim
