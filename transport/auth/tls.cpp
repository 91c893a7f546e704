#include "transport/auth/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <sys/auxv.h>

#include <stdexcept>

namespace fargpu {
namespace {

// The client's first choice is taken. With no AES instructions, as on a Raspberry Pi 4, ChaCha20 is several times
// faster.
const char* cipherSuites() {
#ifdef __aarch64__
  const bool hasAes = (::getauxval(AT_HWCAP) & HWCAP_AES) != 0;
#else
  const bool hasAes = __builtin_cpu_supports("aes") != 0;
#endif
  return hasAes ? "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"
                : "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256";
}

Result<OpenSsl<SSL_CTX>> newContext() {
  OpenSsl<SSL_CTX> context(SSL_CTX_new(TLS_method()));
  // No tickets: a lane that drops encryption must have no TLS record after its handshake.
  if (!context || SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context.get(), cipherSuites()) != 1 || SSL_CTX_set_num_tickets(context.get(), 0) != 1) {
    return tlsError("set up TLS");
  }
  return context;
}

Result<TlsSession> newSession(SSL_CTX* context, Role role) {
  TlsSession session(SSL_new(context));
  if (!session) return tlsError("set up TLS");
  role == Role::kClient ? SSL_set_connect_state(session.get()) : SSL_set_accept_state(session.get());
  return session;
}

Result<TlsSession> anonymousSession(Role role) {
  static const Result<OpenSsl<SSL_CTX>> context = newContext();
  if (!context) return context.error();
  return newSession(context->get(), role);
}

Digest fingerprintOf(const EVP_PKEY* key) {
  unsigned char* encoded = nullptr;
  const int size = i2d_PUBKEY(key, &encoded);
  const Digest digest = sha256(bytesAt(encoded, std::max(size, 0)));
  OPENSSL_free(encoded);
  return digest;
}

unsigned copySharedKey(SSL* session, unsigned char* key, unsigned room) {
  if (room < sizeof(Secret)) return 0;
  std::memcpy(key, SSL_get_app_data(session), sizeof(Secret));
  return sizeof(Secret);
}

}  // namespace

void OpenSslDeleter::operator()(SSL* session) const noexcept { SSL_free(session); }
void OpenSslDeleter::operator()(SSL_CTX* context) const noexcept { SSL_CTX_free(context); }
void OpenSslDeleter::operator()(EVP_PKEY* key) const noexcept { EVP_PKEY_free(key); }
void OpenSslDeleter::operator()(X509* certificate) const noexcept { X509_free(certificate); }
void OpenSslDeleter::operator()(BIO* bio) const noexcept { BIO_free(bio); }

Error tlsError(std::string_view action) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return {"cannot " + std::string(action) + ": " + (reason != nullptr ? reason : "the peer ended TLS")};
}

void fillRandom(MutableBytes bytes) {
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size())) != 1) {
    throw std::runtime_error(tlsError("get random bytes").message);
  }
}

Digest sha256(Bytes bytes) {
  Digest digest;
  if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(digest.data())) == nullptr) {
    throw std::runtime_error(tlsError("compute a digest").message);
  }
  return digest;
}

bool equalInConstantTime(const Digest& a, const Digest& b) { return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0; }

Result<HostKey> HostKey::generate() { return adopt(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519")); }

Result<HostKey> HostKey::fromPem(std::string_view pem) {
  const OpenSsl<BIO> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  return adopt(PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, nullptr));
}

Result<HostKey> HostKey::adopt(EVP_PKEY* raw) {
  const OpenSsl<EVP_PKEY> key(raw);
  if (!key) return tlsError("load the host key");
  FARGPU_LET(context, newContext());
  const OpenSsl<X509> certificate(X509_new());
  if (!certificate || X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0) == nullptr ||
      X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 0) == nullptr ||
      X509_set_pubkey(certificate.get(), raw) != 1 || X509_sign(certificate.get(), raw, nullptr) == 0 ||
      SSL_CTX_use_certificate(context.get(), certificate.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context.get(), raw) != 1) {
    return tlsError("make the host's certificate");
  }
  return HostKey(std::move(context));
}

std::string HostKey::pem() const {
  const OpenSsl<BIO> text(BIO_new(BIO_s_mem()));
  PEM_write_bio_PrivateKey(text.get(), SSL_CTX_get0_privatekey(context_.get()), nullptr, nullptr, 0, nullptr, nullptr);
  char* data = nullptr;
  const long size = BIO_get_mem_data(text.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

Digest HostKey::fingerprint() const { return fingerprintOf(SSL_CTX_get0_privatekey(context_.get())); }

Result<TlsSession> HostKey::acceptSession() const { return newSession(context_.get(), Role::kServer); }

Result<TlsSession> unverifiedSession() { return anonymousSession(Role::kClient); }

Result<Digest> peerFingerprint(const TlsSession& session) {
  const X509* certificate = SSL_get0_peer_certificate(session.get());
  if (certificate == nullptr) return Error{"the host showed no key"};
  return fingerprintOf(X509_get0_pubkey(certificate));
}

Status exportSecret(const TlsSession& session, std::string_view purpose, MutableBytes bytes) {
  const std::string label = "EXPORTER-fargpu-" + std::string(purpose);
  if (SSL_export_keying_material(session.get(), reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(),
                                 label.data(), label.size(), nullptr, 0, 0) != 1) {
    return tlsError("derive a key");
  }
  return Ok{};
}

Result<TlsSession> sharedKeySession(Role role, const Secret& key) {
  FARGPU_LET(session, anonymousSession(role));
  SSL_set_app_data(session.get(), const_cast<Secret*>(&key));
  // The key is fresh from an exchange that followed the system's policy, so a second one may as well be the cheapest.
  if (SSL_set1_groups_list(session.get(), "P-256") != 1) return tlsError("set up TLS");
  // The server has no certificate and the client trusts none, so only the key can complete a handshake.
  if (role == Role::kServer) {
    SSL_set_psk_server_callback(session.get(), [](SSL* ssl, const char*, unsigned char* out, unsigned room) {
      return copySharedKey(ssl, out, room);
    });
  } else {
    SSL_set_verify(session.get(), SSL_VERIFY_PEER, nullptr);
    SSL_set_psk_client_callback(
        session.get(), [](SSL* ssl, const char*, char* name, unsigned nameRoom, unsigned char* out, unsigned room) {
          std::snprintf(name, nameRoom, "fargpu");
          return copySharedKey(ssl, out, room);
        });
  }
  return std::move(session);
}

}  // namespace fargpu
