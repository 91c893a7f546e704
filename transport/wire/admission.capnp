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
  holder @12 :Text;        # A cluster's client node. Its sessions last only as long as it holds their GPUs.
  pod @13 :Text;           # NAMESPACE/POD/CONTAINER, if the holder knows it.
  reservation @14 :Reservation;
}

# All that the holder wants to hold. It replaces the last.
struct Reservation {
  bytes @0 :List(UInt64);  # On each granted GPU. More than the GPU has is all of it.
  grows @1 :Bool;          # Some is for a container that has not had it before.
  run @2 :UInt64;          # Within a run, a reservation with a lower serial than the last is ignored.
  serial @3 :UInt64;
}

struct Stock {
  struct Gpu {
    total @0 :UInt64;
    held @1 :UInt64;       # By the asker.
    free @2 :UInt64;
  }
  gpus @0 :List(Gpu);
  busyNodes @1 :List(UInt64);  # The asker's nodes that have sessions.
  draining @2 :Bool;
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
  stock @8 :Stock;         # The answer to a reservation.
}
