#pragma once

#include "transport/auth/admission.h"

// Both ends of a measurement of the bare link: an admitted TCP connection with no relay, worker, compression or cache.
namespace fargpu::listener {

struct LinkFloor {
  Clock::duration roundTrip{};
  double upload = 0, download = 0;  // Bytes a second.
};

// Spends about `each` on each of the three figures.
Result<LinkFloor> measureLink(const Pairing& host, Clock::duration each);

// The listener's side. It serves a few at a time, each for a minute at most.
Status answerLinkProbe(Stream& stream, const Admission& admission, bool cleartext);

}  // namespace fargpu::listener
