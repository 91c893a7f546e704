#pragma once

#include <openssl/types.h>

#include <array>
#include <memory>
#include <string>

#include "transport/base/bytes.h"
#include "transport/base/result.h"

namespace fargpu {

using Secret = std::array<std::byte, 32>;
using Digest = std::array<std::byte, 32>;

// Throws if the system has no randomness to give.
void fillRandom(MutableBytes bytes);
Digest sha256(Bytes bytes);
bool equalInConstantTime(const Digest& a, const Digest& b);

struct OpenSslDeleter {
  void operator()(SSL* session) const noexcept;
  void operator()(SSL_CTX* context) const noexcept;
  void operator()(EVP_PKEY* key) const noexcept;
  void operator()(X509* certificate) const noexcept;
  void operator()(BIO* bio) const noexcept;
};
template <typename T>
using OpenSsl = std::unique_ptr<T, OpenSslDeleter>;
using TlsSession = OpenSsl<SSL>;

// A GPU host's Ed25519 key. Clients know it by its fingerprint, so its certificate is made afresh and self-signed.
class HostKey {
 public:
  static Result<HostKey> generate();
  static Result<HostKey> fromPem(std::string_view pem);

  std::string pem() const;
  Digest fingerprint() const;
  Result<TlsSession> acceptSession() const;

 private:
  static Result<HostKey> adopt(EVP_PKEY* key);
  explicit HostKey(OpenSsl<SSL_CTX> context) : context_(std::move(context)) {}
  OpenSsl<SSL_CTX> context_;
};

// Accepts any certificate. The caller must check peerFingerprint() before it sends anything.
Result<TlsSession> unverifiedSession();
Result<Digest> peerFingerprint(const TlsSession& session);

// Fills `bytes` with a secret that only the two ends of `session` know, and that differs for each `purpose`.
Status exportSecret(const TlsSession& session, std::string_view purpose, MutableBytes bytes);

// TLS between two holders of `key`, which must outlive the handshake.
enum class Role { kClient, kServer };
Result<TlsSession> sharedKeySession(Role role, const Secret& key);

// Takes this thread's OpenSSL error.
Error tlsError(std::string_view action);

}  // namespace fargpu
