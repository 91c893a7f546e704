@0xd8e5b1c2a7f04693;
# The requests that are written by hand. Those of the API table are generated.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("fargpu::wire");

# A request's call id is 0x8000 plus its place here. Append only.
enum Message {
  hello @0;
  initialize @1;
  openContext @2;
  closeContext @3;
  allocate @4;
  free @5;
  memoryInfo @6;
  upload @7;
  download @8;
  copy @9;
  fill @10;
  load @11;
  findFunction @12;
  findGlobal @13;
  launch @14;
  record @15;
  nvmlInitialize @16;
  nvmlCall @17;
  nvmlProcesses @18;
  mirror @19;
  dropMirror @20;
  patch @21;
  hold @22;
  endHold @23;
  exchange @24;
  resume @25;
  setNode @26;
  getNode @27;
  captureInfo @28;
  forgetGraph @29;
  driverHandle @30;
  drawGraph @31;
  link @32;
  listFunctions @33;
  launchTogether @34;
  exportHandle @35;
  importHandle @36;
  finish @37;   # Waits for the request's stream, on the worker. It has no body.
  plainLaunch @38;   # Its body is a wire::PlainLaunch.
  kernelAttributes @39;
}

struct Empty {}

# Fails with "already mapped" if the worker cannot reserve the window, which holds the client's pinned memory.
struct Hello {
  windowBase @0 :UInt64;
  windowSize @1 :UInt64;
  initialize @2 :Initialize;   # Nearly every program goes on to this.
}
struct HelloResult {
  driverVersion @0 :Int32;
  calls @1 :List(Bool);   # By id: whether this worker and its driver can run it.
  initialized @2 :InitializeResult;   # Absent if that was not asked for, or failed.
  failure @3 :Int32;                  # Why it failed.
}

struct Initialize {
  visibleDevices @0 :Text;   # Absent if CUDA_VISIBLE_DEVICES is unset.
  variables @1 :List(Text);  # The values of kDriverVariables; empty if unset.
}
struct InitializeResult {
  struct Device {
    name @0 :Text;
    uuid @1 :Data;
    memory @2 :UInt64;
    attributes @3 :List(Int32);
    known @4 :List(Bool);   # Which attributes the driver answered.
  }
  devices @0 :List(Device);
}

struct OpenContext {
  id @0 :UInt32;
  device @1 :Int32;
  flags @2 :UInt32;
  primary @3 :Bool;
  affinities @4 :Data;   # An array of CUexecAffinityParam.
}

struct Allocate {
  size @0 :UInt64;          # Of a row, if there are rows.
  rows @1 :UInt64;
  elementSize @2 :UInt32;
}
struct AllocateResult {
  address @0 :UInt64;
  pitch @1 :UInt64;
}

struct Free {
  address @0 :UInt64;
  inStream @1 :Bool;
}

struct MemoryInfoResult {
  free @0 :UInt64;
  total @1 :UInt64;
}

struct Rectangle {
  address @0 :UInt64;
  width @1 :UInt64;   # In bytes.
  count @2 :UInt64;
  pitch @3 :UInt64;
  array @4 :UInt32;
  slice @5 :UInt32;
}

# The payload goes into the rows, starting `offset` bytes into them.
struct Upload {
  to @0 :Rectangle;
  offset @1 :UInt64;
  finish @2 :Bool;   # Then wait for the stream.

  # If not 0 there is no payload: when the stream gets there, this callback is asked for `size` bytes.
  callback @3 :UInt32;
  size @4 :UInt32;
}

# The bytes come back as data notices under the request's ticket.
struct Download {
  from @0 :Rectangle;
}

struct Copy {
  to @0 :Rectangle;
  from @1 :UInt64;
  fromPitch @2 :UInt64;
}

struct Fill {
  to @0 :Rectangle;
  value @1 :UInt32;
  elementSize @2 :UInt8;
}

struct JitOption {
  option @0 :UInt32;
  value @1 :UInt64;
  log @2 :Data;   # In results, what the driver wrote into a log buffer.
}

# Finds functions or kernels before the program asks for them, in the order that the driver lists them.
struct FindAhead {
  skip @0 :UInt32;
  ids @1 :List(UInt32);
}
struct FoundAhead {
  struct Function {
    id @0 :UInt32;
    name @1 :Text;
    layout @2 :Layout;
  }
  functions @0 :List(Function);   # Without those that have an id already, or that the driver cannot describe.
}
struct Layout {
  offsets @0 :List(UInt32);
  sizes @1 :List(UInt32);
}

# The payload is the image, then any fatbins that it was linked from, each padded to 8 bytes.
struct Load {
  id @0 :UInt32;
  library @1 :Bool;
  linked @2 :Bool;
  options @3 :List(JitOption);
  module @4 :UInt32;       # If not 0, the id for a library's module in the request's context.
  ahead @5 :FindAhead;     # In that module, if there is one. Only if the ids are enough for all.
}
struct LoadResult {
  options @0 :List(JitOption);   # Sent on failure too.
  gotModule @1 :Bool;
  ahead @2 :FoundAhead;
}

# A module's function, a library's kernel, or a kernel's function in the request's context.
struct FindFunction {
  id @0 :UInt32;
  parent @1 :UInt32;
  name @2 :Text;
  ahead @3 :FindAhead;
}
struct FindFunctionResult {
  layout @0 :Layout;
  ahead @1 :FoundAhead;
}

struct KernelAttributes {
  function @0 :UInt32;
  onDevice @1 :Bool;   # As for cuKernelGetAttribute.
  device @2 :Int32;
}
struct KernelAttributesResult {
  values @0 :List(Int32);
  known @1 :List(Bool);
}

struct FindGlobal {
  parent @0 :UInt32;
  name @1 :Text;
  owner @2 :UInt32;   # The library of a module that came from one.
  managed @3 :Bool;   # The program asked for a managed one.
}
struct FindGlobalResult {
  address @0 :UInt64;
  size @1 :UInt64;
  managed @2 :Bool;
}

# The names of a module's functions, or of a library's kernels.
struct ListFunctions {
  parent @0 :UInt32;
  count @1 :UInt32;
}
struct ListFunctionsResult {
  names @0 :List(Text);
}

# The payload is the input to add.
struct Link {
  enum Step { create @0; add @1; complete @2; }
  step @0 :Step;
  state @1 :UInt32;
  options @2 :List(JitOption);
  inputType @3 :UInt32;
  name @4 :Text;
}
struct LinkResult {
  state @0 :UInt32;
  options @1 :List(JitOption);        # Those that it was created with. Sent on failure too.
  inputOptions @2 :List(JitOption);
  image @3 :Data;
}

# The payload is the kernel's arguments.
struct Launch {
  function @0 :UInt32;
  gridX @1 :UInt32;
  gridY @2 :UInt32;
  gridZ @3 :UInt32;
  blockX @4 :UInt32;
  blockY @5 :UInt32;
  blockZ @6 :UInt32;
  sharedBytes @7 :UInt32;
  asBuffer @8 :Bool;     # The program passed `extra`, not `kernelParams`.
  attributes @9 :Data;   # An array of CUlaunchAttribute.

  enum Purpose { run @0; countClusters @1; findClusterSize @2; }
  purpose @10 :Purpose;
}
struct LaunchResult {
  answer @0 :Int32;
}

struct LaunchTogether {
  struct Part {
    launch @0 :Launch;
    stream @1 :UInt32;
    arguments @2 :Data;
  }
  parts @0 :List(Part);
  flags @1 :UInt32;
}

# The worker sends a completion when the event has happened.
struct Record {
  event @0 :UInt32;
  flags @1 :UInt32;
  unwatched @2 :Bool;   # It sends none: the event is captured, or the program will ask.
  timed @3 :Bool;       # A later record may name it as `since`.
  since @4 :UInt32;     # If not 0, the completion gives the time since this event.
}

# Gives the worker a copy of some host memory, at first all zeroes. DropMirror has the same body.
struct Mirror {
  enum Kind {
    pinned @0;     # Host memory there too.
    managed @1;    # Device memory, if it can be had.
    variable @2;   # A module's managed variable, which the driver has placed.
  }
  kind @0 :Kind;
  address @1 :UInt64;
  size @2 :UInt64;
}

# The payload is an array of Span, which are exchanged until the hold ends. A Patch has a payload and no body.
struct Hold {
  id @0 :UInt32;
}
struct EndHold {
  id @0 :UInt32;
  afterStream @1 :Bool;   # When the request's stream gets here, with a notice. Otherwise now.
}

# Whether to send changes to pinned mirrors from time to time, as well as when work is seen to finish.
struct Exchange {
  on @0 :Bool;
}

# Answers a callback notice. For a deferred upload, the payload is its bytes from `offset`.
struct Resume {
  gate @0 :UInt64;
  offset @1 :UInt32;
  more @2 :Bool;
}

struct NodeParameters {
  record @0 :Data;     # A CUgraphNodeParams with ids for handles, and for a host function its callback's id.
  array @1 :Data;      # What it points to: arguments, memory operations or access rights.
  asBuffer @2 :Bool;
}

# Adds a node to `graph`, with the id `node` unless that is 0; or else changes `node`, in `executable` if there is one.
struct SetNode {
  graph @0 :UInt32;
  node @1 :UInt32;
  executable @2 :UInt32;
  dependencies @3 :Data;
  edges @4 :Data;
  parameters @5 :NodeParameters;
}
struct SetNodeResult {
  node @0 :UInt32;
  address @1 :UInt64;   # Of an allocation.
  bodies @2 :Data;      # Of a conditional.
}

# Answered with NodeParameters.
struct GetNode {
  node @0 :UInt32;
  type @1 :UInt32;
}

struct CaptureInfo {
  withEdges @0 :Bool;
  withDependencies @1 :Bool;
}
struct CaptureInfoResult {
  status @0 :UInt32;
  serial @1 :UInt64;
  graph @2 :UInt32;
  dependencies @3 :Data;
  edges @4 :Data;
}

# For ForgetGraph, DriverHandle, DrawGraph and ExportHandle.
struct About {
  id @0 :UInt32;
  flags @1 :UInt64;
}
struct AboutResult {
  bytes @0 :Data;
}

struct ImportHandle {
  token @0 :Data;   # From ExportHandle, in another session.
  pool @1 :Bool;
  flags @2 :UInt64;
}
struct ImportHandleResult {
  id @0 :UInt32;
}

struct NvmlInitializeResult {
  result @0 :Int32;
  devices @1 :UInt32;
  problem @2 :Text;   # Why the library did not load.
}

# For a pointer, `word` is the size of what it points to, and `bytes` is as much of that as needs to cross.
struct NvmlArgument {
  word @0 :UInt64;
  present @1 :Bool;
  bytes @2 :Data;
}
struct NvmlCall {
  function @0 :UInt16;
  arguments @1 :List(NvmlArgument);
}
struct NvmlCallResult {
  result @0 :Int32;
  arguments @1 :List(NvmlArgument);
}

struct NvmlProcesses {
  device @0 :UInt32;
}
struct NvmlProcessesResult {
  struct Process {
    pid @0 :UInt32;
    bytes @1 :UInt64;
  }
  processes @0 :List(Process);
}
