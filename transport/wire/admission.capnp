@0xc3a1f07e5b2d9a41;
# What a relay and a listener say to each other, inside TLS, before there is a session.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("fargpu::wire");

struct Application {
  name @0 :Text;
  secret @1 :Data;
  wantsSession @2 :Bool;   # Otherwise the client only asks about the host.
  cleartext @3 :Bool;
  node @4 :UInt64;         # Sessions with the same name and node share nodeMemory.
  nodeMemory @5 :UInt64;   # Bytes; 0 is no limit.
  pid @6 :UInt32;
  pidNamespace @7 :UInt64;
  asksAbout @8 :Data;      # A session, which the client could not resume. A refusal says why it is over.
  probesLink @9 :Bool;     # The connection then stays open, to be measured.
  question @10 :Text;      # For `fargpu serve`. After the Admission come the answer's length, in 32 bits, and its text.
  nodeGpus @11 :List(Text);  # Indices or UUIDs among those granted; empty for all.
}

struct Admission {
  refusal @0 :Text;        # Empty when admitted.
  gpus @1 :List(Text);     # The names of those granted.
  carrier @2 :Text;
  memory @3 :UInt64;       # The invite's limit in bytes; 0 is none.
  leaseSeconds @4 :UInt32;
  version @5 :UInt16;      # The host's, of the protocol.
  release @6 :Text;        # The host's, of fargpu.
  cudaVersion @7 :UInt32;  # Its driver's, as cuDriverGetVersion gives it.
}
