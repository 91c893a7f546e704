#include "transport/auth/admission.h"

#include <fmt/core.h>

#include "transport/base/log.h"
#include "transport/wire/admission.capnp.h"
#include "transport/wire/codec.h"

namespace fargpu {
namespace {

constexpr std::size_t kMaxMessageWords = 1024, kMaxAnswerBytes = 16 * kMiB;

template <typename Message, typename Fill>
Status sendMessage(Stream& stream, Fill fill) {
  std::vector<capnp::word> scratch(kMaxMessageWords);
  wire::Encoder encoder(scratch);
  fill(encoder.init<Message>());
  const Bytes body = encoder.bytes();
  const auto words = static_cast<std::uint32_t>(body.size() / sizeof(capnp::word));
  FARGPU_TRY(stream.write(bytesOf(words)));
  return stream.send(body, Clock::now() + kSetUpTime);
}

template <typename Message, typename Value, typename Convert>
Result<Value> receiveMessage(Stream& stream, Clock::time_point deadline, Convert convert) {
  std::uint32_t words = 0;
  FARGPU_TRY(stream.receive(mutableBytesOf(words), deadline));
  if (words > kMaxMessageWords) return Error{"malformed frame: a set-up message is too large"};
  std::vector<capnp::word> body(words);
  FARGPU_TRY(stream.receive(std::as_writable_bytes(std::span(body)), deadline));
  try {
    wire::Decoder decoder(std::as_bytes(std::span(body)));
    return convert(decoder.root<Message>());
  } catch (const std::exception& problem) {
    return wire::malformed(problem);
  }
}

void putReservation(const Reservation& reservation, wire::Reservation::Builder out) {
  out.setBytes({reservation.bytes.data(), reservation.bytes.size()});
  out.setGrows(reservation.grows);
  out.setRun(reservation.run);
  out.setSerial(reservation.serial);
}

Reservation reservationOf(wire::Reservation::Reader in) {
  Reservation reservation{.grows = in.getGrows(), .run = in.getRun(), .serial = in.getSerial()};
  for (const std::uint64_t bytes : in.getBytes()) reservation.bytes.push_back(bytes);
  return reservation;
}

void putStock(const Stock& stock, wire::Stock::Builder out) {
  auto gpus = out.initGpus(stock.gpus.size());
  for (unsigned i = 0; i < gpus.size(); ++i) {
    gpus[i].setTotal(stock.gpus[i].total);
    gpus[i].setHeld(stock.gpus[i].held);
    gpus[i].setFree(stock.gpus[i].free);
  }
  out.setBusyNodes({stock.busyNodes.data(), stock.busyNodes.size()});
  out.setDraining(stock.draining);
}

Stock stockOf(wire::Stock::Reader in) {
  Stock stock{.draining = in.getDraining()};
  for (auto gpu : in.getGpus()) stock.gpus.push_back({gpu.getTotal(), gpu.getHeld(), gpu.getFree()});
  for (const std::uint64_t node : in.getBusyNodes()) stock.busyNodes.push_back(node);
  return stock;
}

Status sendApplication(Stream& stream, const Pairing& host, const Application& application,
                       Clock::time_point deadline) {
  FARGPU_TRY(stream.send(bytesOf(Preamble{}), deadline));
  FARGPU_LET(session, unverifiedSession());
  if (Status secured = stream.handshake(std::move(session), deadline); !secured) {
    return Error{secured.error().message + "; check that this is the port of `fargpu serve`"};
  }
  FARGPU_LET(fingerprint, peerFingerprint(stream.tls()));
  if (fingerprint != host.invite.fingerprint) {
    return Error{"its key is not the one in the invite; if the host was set up anew, pair with a new invite"};
  }
  return sendMessage<wire::Application>(stream, [&](auto out) {
    out.setName(host.invite.name);
    out.setSecret(wire::toData(host.invite.secret));
    out.setWantsSession(application.wantsSession);
    out.setCleartext(host.cleartext);
    out.setNode(host.node);
    out.setNodeMemory(host.nodeMemory);
    auto gpus = out.initNodeGpus(host.nodeGpus.size());
    for (unsigned i = 0; i < gpus.size(); ++i) gpus.set(i, host.nodeGpus[i]);
    out.setPid(application.caller.pid);
    out.setPidNamespace(application.caller.pidNamespace);
    out.setProbesLink(application.probesLink);
    if (!application.question.empty()) out.setQuestion(application.question);
    if (application.asksAbout) out.setAsksAbout(wire::toData(*application.asksAbout));
    if (!host.holder.empty()) out.setHolder(host.holder);
    if (!host.pod.empty()) out.setPod(host.pod);
    if (application.reservation) putReservation(*application.reservation, out.initReservation());
  });
}

Result<Admission> receiveAdmission(Stream& stream, Admission admission, Clock::time_point deadline) {
  return receiveMessage<wire::Admission, Admission>(stream, deadline, [&](auto in) {
    admission.refusal = printable(in.getRefusal().cStr());
    admission.carrier = printable(in.getCarrier().cStr());
    admission.memory = in.getMemory();
    admission.lease = std::chrono::seconds(std::max(in.getLeaseSeconds(), 1U));
    admission.version = in.getVersion();
    admission.release = printable(in.getRelease().cStr());
    admission.cudaVersion = in.getCudaVersion();
    for (auto gpu : in.getGpus()) admission.gpus.push_back(printable(gpu.cStr()));
    admission.stock = stockOf(in.getStock());
    return admission;
  });
}

Result<std::unique_ptr<Stream>> applyAndStay(const Pairing& host, const Application& application) {
  const auto deadline = Clock::now() + kSetUpTime;
  FARGPU_LET(socket, connectTcp(host.invite.address, deadline));
  auto stream = std::make_unique<Stream>(std::move(socket));
  FARGPU_TRY(sendApplication(*stream, host, application, deadline));
  FARGPU_LET(answer, receiveAdmission(*stream, {}, deadline));
  if (!answer.refusal.empty()) return Error{"the host refused: " + answer.refusal};
  return stream;
}

Result<Admission> applyWith(const Pairing& host, const Application& application,
                            const std::function<void(const Admission&)>& applied) {
  const auto deadline = Clock::now() + kSetUpTime;
  Result<Fd> socket = connectTcp(host.invite.address, deadline);
  if (!socket) {
    return Error{socket.error().message +
                 "; check that `fargpu serve` runs there and that no firewall blocks the port"};
  }
  Stream stream(std::move(*socket));
  Result<Admission> admission = [&]() -> Result<Admission> {
    FARGPU_TRY(sendApplication(stream, host, application, deadline));
    Admission keys;
    FARGPU_TRY(deriveSession(stream, keys));
    if (applied) applied(keys);
    return receiveAdmission(stream, keys, deadline);
  }();
  const std::string where = host.invite.address.text();
  if (!admission) return Error{fmt::format("cannot use the host at {}: {}", where, admission.error().message)};
  if (!admission->refusal.empty())
    return Error{fmt::format("the host at {} refused us: {}", where, admission->refusal)};
  return admission;
}

}  // namespace

Status checkVersions(std::uint16_t client, std::uint16_t host) {
  if (std::abs(client - host) <= 1) return Ok{};
  return Error{
      fmt::format("the client speaks version {} of the protocol, and the host version {}; upgrade fargpu on the {}",
                  client, host, client < host ? "client" : "host")};
}

Result<Admission> applyTo(const Pairing& host, bool wantsSession, Caller caller,
                          const std::function<void(const Admission&)>& applied) {
  return applyWith(host, {.wantsSession = wantsSession, .caller = caller}, applied);
}

Result<Admission> reserveOn(const Pairing& host, const Reservation& reservation) {
  return applyWith(host, {.reservation = reservation}, nullptr);
}

Result<std::unique_ptr<Stream>> applyToProbe(const Pairing& host) { return applyAndStay(host, {.probesLink = true}); }

Result<std::string> askHost(const Pairing& host, const std::string& question) {
  FARGPU_LET(stream, applyAndStay(host, {.question = question}));
  const auto deadline = Clock::now() + kSetUpTime;
  std::uint32_t size = 0;
  FARGPU_TRY(stream->receive(mutableBytesOf(size), deadline));
  if (size > kMaxAnswerBytes) return Error{"malformed frame: an answer is too large"};
  std::string answer(size, '\0');
  FARGPU_TRY(stream->receive(std::as_writable_bytes(std::span(answer)), deadline));
  return answer;
}

Result<std::string> askAbout(const Pairing& host, const SessionId& session, Clock::time_point deadline) {
  FARGPU_LET(socket, connectTcp(host.invite.address, deadline));
  Stream stream(std::move(socket));
  FARGPU_TRY(sendApplication(stream, host, {.asksAbout = session}, deadline));
  FARGPU_LET(answer, receiveAdmission(stream, {}, deadline));
  return answer.refusal;
}

Status deriveSession(const Stream& stream, Admission& admission) {
  FARGPU_TRY(exportSecret(stream.tls(), "session-id", admission.session));
  return exportSecret(stream.tls(), "session-key", admission.sessionKey);
}

Result<Application> receiveApplication(Stream& stream, const HostKey& key, Clock::time_point deadline) {
  FARGPU_LET(session, key.acceptSession());
  FARGPU_TRY(stream.handshake(std::move(session), deadline));
  return receiveMessage<wire::Application, Application>(stream, deadline, [](auto in) {
    std::vector<std::string> gpus;
    for (auto gpu : in.getNodeGpus()) gpus.emplace_back(gpu.cStr());
    return Application{in.getName().cStr(),
                       wire::fromData<Secret>(in.getSecret()),
                       in.getWantsSession(),
                       in.getCleartext(),
                       in.getNode(),
                       in.getNodeMemory(),
                       {in.getPid(), in.getPidNamespace()},
                       in.hasAsksAbout() ? std::optional(wire::fromData<SessionId>(in.getAsksAbout())) : std::nullopt,
                       in.getProbesLink(),
                       in.getQuestion().cStr(),
                       std::move(gpus),
                       in.getHolder().cStr(),
                       in.getPod().cStr(),
                       in.hasReservation() ? std::optional(reservationOf(in.getReservation())) : std::nullopt};
  });
}

Status sendAdmission(Stream& stream, const Admission& admission) {
  return sendMessage<wire::Admission>(stream, [&](auto out) {
    out.setRefusal(admission.refusal);
    out.setLeaseSeconds(static_cast<std::uint32_t>(admission.lease.count()));
    out.setCarrier(admission.carrier);
    out.setMemory(admission.memory);
    out.setVersion(admission.version);
    out.setRelease(admission.release);
    out.setCudaVersion(admission.cudaVersion);
    auto gpus = out.initGpus(admission.gpus.size());
    for (unsigned i = 0; i < gpus.size(); ++i) gpus.set(i, admission.gpus[i]);
    if (!admission.stock.gpus.empty()) putStock(admission.stock, out.initStock());
  });
}

Status sendAnswer(Stream& stream, const Admission& admission, std::string_view answer) {
  FARGPU_TRY(sendAdmission(stream, admission));
  const auto deadline = Clock::now() + kSetUpTime;
  FARGPU_TRY(stream.send(bytesOf(static_cast<std::uint32_t>(answer.size())), deadline));
  for (std::size_t at = 0; at < answer.size(); at += 64 * kKiB) {
    const std::string_view part = answer.substr(at, 64 * kKiB);
    FARGPU_TRY(stream.send(bytesAt(part.data(), part.size()), deadline));
  }
  return Ok{};
}

Error refuse(Stream& stream, const Error& reason) {
  std::ignore = sendAdmission(stream, {.refusal = reason.message});
  return reason;
}

}  // namespace fargpu
