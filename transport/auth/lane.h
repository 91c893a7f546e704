#pragma once

#include "transport/auth/admission.h"

// How a lane is connected, at first and after each cut. The listener hands the connection to the session's worker.
// Relay and worker run TLS on the session key, and then move to RDMA if they can.
namespace fargpu {

struct LaneRequest {
  LaneIndex lane = kControlLane;
  bool resumes = false;
  const Channel* channel = nullptr;  // Where RDMA may write directly.
};

struct JoinedLane {
  std::unique_ptr<Stream> stream;  // Ready for a pump.
  std::string whyNotRdma;
};

// The relay's side, over a new connection to the host.
Result<JoinedLane> joinLane(Fd socket, const Pairing& host, const Admission& admission, const LaneRequest& request,
                            Clock::time_point deadline);

// Makes the connection too.
Result<JoinedLane> openLane(const Pairing& host, const Admission& admission, const LaneRequest& request);

// Why a session would go by TCP; empty if it would go by RDMA. Tries one, unless that is plain without.
Result<std::string> whyNotRdma(const Pairing& host);

// The worker's side, after the preamble.
Status acceptLane(Stream& stream, const Secret& sessionKey, bool cleartext, const LaneRequest& request);

}  // namespace fargpu
