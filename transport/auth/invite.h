#pragma once

#include "transport/auth/tls.h"
#include "transport/link/tcp.h"

namespace fargpu {

// All that a client needs to find a host, trust it, and be let in.
struct Invite {
  std::string name;
  Address address;
  Digest fingerprint{};
  Secret secret{};

  // Takes the line as it survives mail and chat: wrapped, quoted, or with spaces around it.
  static Result<Invite> parse(std::string_view text);

  // fargpu1://NAME@HOST:PORT/FINGERPRINT/SECRET
  std::string text() const;
};

// Names become file names, so they are kept plain.
Status checkName(std::string_view name);

}  // namespace fargpu
