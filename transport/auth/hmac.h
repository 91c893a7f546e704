#pragma once

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <stdexcept>

#include "transport/auth/tls.h"

namespace fargpu {

inline Digest hmacSha256(const Secret& key, Bytes message) {
  Digest digest{};
  if (::HMAC(::EVP_sha256(), key.data(), sizeof key, reinterpret_cast<const unsigned char*>(message.data()),
             message.size(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    throw std::runtime_error("cannot compute an HMAC");
  }
  return digest;
}

}  // namespace fargpu
