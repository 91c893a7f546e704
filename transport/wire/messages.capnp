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
}

struct Empty {}

# Fails with "already mapped" if the worker cannot reserve the window, which holds the client's pinned memory.
struct Hello {
  windowBase @0 :UInt64;
  windowSize @1 :UInt64;
}
struct HelloResult {
  driverVersion @0 :Int32;
  calls @1 :List(Bool);   # By id: whether this worker and its driver can run it.
}

struct Initialize {
  visibleDevices @0 :Text;   # Absent if CUDA_VISIBLE_DEVICES is unset.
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
}

# The payload goes into the rows, starting `offset` bytes into them.
struct Upload {
  to @0 :Rectangle;
  offset @1 :UInt64;
  finish @2 :Bool;   # Then wait for the stream.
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

# The payload is the image, then any fatbins that it was linked from, each padded to 8 bytes.
struct Load {
  id @0 :UInt32;
  library @1 :Bool;
  linked @2 :Bool;
  options @3 :List(JitOption);
}
struct LoadResult {
  options @0 :List(JitOption);   # Sent on failure too.
}

# A module's function, a library's kernel, or a kernel's function in the request's context.
struct FindFunction {
  id @0 :UInt32;
  parent @1 :UInt32;
  name @2 :Text;
}
struct FindFunctionResult {
  offsets @0 :List(UInt32);
  sizes @1 :List(UInt32);
}

struct FindGlobal {
  parent @0 :UInt32;
  name @1 :Text;
  owner @2 :UInt32;   # The library of a module that came from one.
}
struct FindGlobalResult {
  address @0 :UInt64;
  size @1 :UInt64;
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
}

# The worker sends a completion when the event has happened.
struct Record {
  event @0 :UInt32;
  flags @1 :UInt32;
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
