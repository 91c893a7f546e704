#include <sys/socket.h>

#include "tests/support/raw_lane.h"
#include "tests/support/server.h"
#include "tests/system/system_test.h"
#include "transport/auth/admission.h"
#include "transport/wire/admission.capnp.h"
#include "transport/wire/cuda_api.h"
#include "transport/wire/nvml_api.h"

namespace fargpu::test {
namespace {

using wire::Message;

// Whatever a test sends, the host must go on serving others.
class BadClient : public SystemTest {
 protected:
  BadClient() {
    serve();
    pairing_.invite = invite();
    storePairing(pairing_.invite);
  }
  void TearDown() override {
    EXPECT_THAT(run(scenario({"compute"})), Computes());
    EXPECT_THAT(host().stop(SIGHUP).err, Not(HasSubstr("killed by signal")));
  }

  Fd connect() const { return must(connectTcp(hostAddress(), hangDeadline())); }

  // What the host logs about a connection that starts with `bytes`, and which it must close.
  std::string verdictOn(std::string_view bytes) {
    const Fd socket = connect();
    sendAll(socket, std::as_bytes(std::span(bytes)));
    EXPECT_TRUE(awaitHangUp(socket));
    return host().awaitLine("refused ");
  }

  std::string verdictOnApplication(std::string_view bytes, const Preamble& preamble = {}) {
    Stream stream(connect());
    must(stream.send(bytesOf(preamble), hangDeadline()));
    must(stream.handshake(must(unverifiedSession()), hangDeadline()));
    must(stream.send(std::as_bytes(std::span(bytes)), hangDeadline()));
    return host().awaitLine("refused ");
  }

  Pairing pairing_;
};

TEST_F(BadClient, AnotherProtocolIsTurnedAway) {
  EXPECT_THAT(verdictOn("GET / HTTP/1.1\r\n\r\n"), HasSubstr("does not speak fargpu's protocol"));
}

TEST_F(BadClient, AnotherVersionIsTurnedAway) {
  const std::string body = encode<wire::Application>([&](auto out) {
    out.setName(pairing_.invite.name);
    out.setSecret(wire::toData(pairing_.invite.secret));
  });
  const auto words = static_cast<std::uint32_t>(body.size() / sizeof(capnp::word));
  EXPECT_THAT(verdictOnApplication(raw(words) + body, {.version = 999}), HasSubstr("version 999"));
}

TEST_F(BadClient, GarbageInPlaceOfTlsIsTurnedAway) {
  EXPECT_THAT(verdictOn(raw(Preamble{}) + std::string(500, 'x')), HasSubstr("cannot start TLS"));
}

TEST_F(BadClient, AHugeApplicationIsTurnedAway) {
  EXPECT_THAT(verdictOnApplication(raw(UINT32_MAX)), HasSubstr("malformed frame"));
}

TEST_F(BadClient, AMalformedApplicationIsTurnedAway) {
  EXPECT_THAT(verdictOnApplication(raw(std::uint32_t{1}) + wildPointer()), HasSubstr("malformed frame"));
}

TEST_F(BadClient, ANameThatIsAPathIsTurnedAway) {
  pairing_.invite.name = "../invites/alice";
  EXPECT_THAT(problemOf(applyTo(pairing_, true)), HasSubstr("refused us"));
}

TEST_F(BadClient, ALaneOfNoSessionIsClosed) {
  EXPECT_THAT(problemOf(openLane(pairing_, {}, {kControlLane})),
              AllOf(Not(HasSubstr("succeeded")), Not(HasSubstr("in time"))));
}

TEST_F(BadClient, ALaneWithTheWrongKeyIsRefusedAndDoesNotSpoilTheSession) {
  const Admission admission = must(applyTo(pairing_, true));
  EXPECT_FALSE(openLane(pairing_, {.session = admission.session}, {kControlLane}));
  EXPECT_TRUE(openLane(pairing_, admission, {kControlLane}));
}

TEST_F(BadClient, IdleStrangersDoNotShutClientsOut) {
  std::vector<Fd> idlers(300);
  for (Fd& each : idlers) each = connect();
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

// A client that has authenticated, and has a context and a block of memory.
class BadTenant : public BadClient {
 protected:
  static constexpr wire::Id kContext = 1, kUnknown = 99;
  static constexpr std::uint64_t kBlockBytes = 256;

  BadTenant() {
    ask(Message::INITIALIZE, encode<wire::Initialize>([](auto) {}), {});
    ask(Message::OPEN_CONTEXT, encode<wire::OpenContext>([](auto out) { out.setId(kContext); }), {});
    EXPECT_EQ(ask(Message::ALLOCATE, encode<wire::Allocate>([](auto out) { out.setSize(kBlockBytes); })), 0);
    block_ = wire::Decoder(std::as_bytes(std::span(noticeBody_))).root<wire::AllocateResult>().getAddress();
  }

  void send(wire::RequestHeader header, const std::string& body) {
    header.flags = wire::RequestHeader::kWaited;
    header.bodyBytes = static_cast<std::uint32_t>(body.size());
    control_.send(raw(header) + body + std::string(wire::padded(header.inlineBytes()), 'p'));
  }

  wire::NoticeHeader awaitNotice(wire::NoticeHeader::Kind kind) {
    const auto notice = control_.receive<wire::NoticeHeader>();
    noticeBody_ = control_.receive(wire::padded(notice.bodyBytes));
    EXPECT_EQ(notice.kind, kind) << noticeBody_;
    return notice;
  }

  int ask(Message message, const std::string& body, wire::RequestHeader header = {.context = kContext}) {
    header.call = wire::callOf(message);
    send(header, body);
    return awaitNotice(wire::NoticeHeader::Kind::kReply).result;
  }

  int upload(const wire::Rows& to, std::uint32_t size, std::uint64_t offset = 0, wire::Id stream = 0) {
    const std::string body = encode<wire::Upload>([&](auto out) {
      wire::write(out.initTo(), to);
      out.setOffset(offset);
    });
    return ask(Message::UPLOAD, body, {.context = kContext, .stream = stream, .payloadBytes = size});
  }

  int copy(const wire::Rows& to, const wire::Rows& from) {
    return ask(Message::COPY, encode<wire::Copy>([&](auto out) {
                 wire::write(out.initTo(), to);
                 out.setFrom(from.address);
                 out.setFromPitch(from.pitch);
               }));
  }

  std::string farewell() {
    awaitNotice(wire::NoticeHeader::Kind::kFarewell);
    EXPECT_THAT(control_.awaitEnd(), Not(HasSubstr("in time")));
    return noticeBody_;
  }

  const Admission admission_ = must(applyTo(pairing_, true));
  RawLane control_{must(openLane(pairing_, admission_, {kControlLane}))};
  RawLane bulk_{must(openLane(pairing_, admission_, {kBulkLane}))};
  std::string noticeBody_;
  std::uint64_t block_ = 0;
};

TEST_F(BadTenant, ABadSegmentOnTheControlLaneEndsTheSession) {
  control_.sendSegment({.position = 1});
  EXPECT_THAT(farewell(), HasSubstr("malformed frame: out of sequence"));
}

TEST_F(BadTenant, ABadSegmentOnTheBulkLaneEndsTheSession) {
  bulk_.sendSegment({.size = UINT64_MAX});
  EXPECT_THAT(farewell(), HasSubstr("malformed frame: larger than the space granted"));
}

TEST_F(BadTenant, AChunkOfAnotherSizeThanItsRequestImpliesEndsTheSession) {
  send({.call = wire::callOf(Message::LOAD), .context = kContext, .payloadBytes = kMiB},
       encode<wire::Load>([](auto) {}));
  bulk_.send(raw(wire::Chunk{.size = wire::kChunkBytes + 1}));
  EXPECT_THAT(farewell(), HasSubstr("a chunk does not fit its request"));
}

TEST_F(BadTenant, AnOversizedBodyEndsTheSession) {
  control_.send(raw(wire::RequestHeader{.bodyBytes = wire::kMaxBody + 8}));
  EXPECT_THAT(farewell(), HasSubstr("malformed frame: a request's lengths"));
}

TEST_F(BadTenant, AnUnalignedBodyEndsTheSession) {
  control_.send(raw(wire::RequestHeader{.bodyBytes = 4}));
  EXPECT_THAT(farewell(), HasSubstr("malformed frame: a request's lengths"));
}

TEST_F(BadTenant, AnOversizedPayloadEndsTheSession) {
  control_.send(raw(wire::RequestHeader{.payloadBytes = UINT32_MAX}));
  EXPECT_THAT(farewell(), HasSubstr("malformed frame: a request's lengths"));
}

TEST_F(BadTenant, ABodyThatPointsOutsideItselfEndsTheSession) {
  send({.call = wire::callOf(Message::ALLOCATE), .context = kContext}, wildPointer());
  EXPECT_THAT(farewell(), HasSubstr("malformed frame"));
}

TEST_F(BadTenant, AMissingBodyEndsTheSession) {
  send({.call = wire::callOf(Message::ALLOCATE), .context = kContext}, "");
  EXPECT_THAT(farewell(), HasSubstr("malformed frame"));
}

TEST_F(BadTenant, AnNvmlQueryCannotReachBeyondItsBufferOrItsGpus) {
  ASSERT_EQ(ask(Message::NVML_INITIALIZE, ""), 0);
  const auto catalog = wire::nvmlCatalog();
  const auto query = [&](std::string_view name, std::uint64_t gpu, std::uint64_t room, std::uint64_t length) {
    const auto found =
        std::find_if(catalog.begin(), catalog.end(), [&](const auto& each) { return each.name == name; });
    ask(Message::NVML_CALL, encode<wire::NvmlCall>([&](auto out) {
          out.setFunction(found - catalog.begin());
          auto arguments = out.initArguments(3);
          arguments[0].setWord(gpu);
          arguments[1].setWord(room);
          arguments[1].setPresent(true);
          arguments[2].setWord(length);
        }));
    return wire::Decoder(std::as_bytes(std::span(noticeBody_))).root<wire::NvmlCallResult>().getResult();
  };
  EXPECT_EQ(query("nvmlDeviceGetUUID", 1, 96, 96), NVML_SUCCESS);
  EXPECT_EQ(query("nvmlDeviceGetUUID", 1, 8, 96), NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(query("nvmlDeviceGetUUID", 1, UINT64_MAX, 96), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(query("nvmlDeviceGetUUID", 2, 96, 96), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(query("nvmlDeviceGetMemoryInfo", 0, 24, 0), NVML_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(query("nvmlInit_v2", 0, 0, 0), NVML_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(query("past the last", 0, 0, 0), NVML_ERROR_NOT_SUPPORTED);
}

TEST_F(BadTenant, AnUnknownCallIsNotSupported) {
  for (const std::uint16_t call : {0, 0x7fff, 0xffff}) {
    send({.call = call}, "");
    EXPECT_EQ(awaitNotice(wire::NoticeHeader::Kind::kReply).result, CUDA_ERROR_NOT_SUPPORTED) << call;
  }
}

TEST_F(BadTenant, AnUnknownIdOrOneOfAnotherKindIsAnInvalidHandle) {
  EXPECT_EQ(ask(Message::MEMORY_INFO, "", {.context = kUnknown}), CUDA_ERROR_INVALID_CONTEXT);
  for (const wire::Id id : {kUnknown, kContext}) {
    EXPECT_EQ(upload({block_, 8}, 8, 0, id), CUDA_ERROR_INVALID_HANDLE);
    EXPECT_EQ(ask(Message::LAUNCH, encode<wire::Launch>([&](auto out) { out.setFunction(id); })),
              CUDA_ERROR_INVALID_HANDLE);
    EXPECT_EQ(ask(Message::RECORD, encode<wire::Record>([&](auto out) { out.setEvent(id); })),
              CUDA_ERROR_INVALID_HANDLE);
    EXPECT_EQ(ask(Message::FIND_FUNCTION, encode<wire::FindFunction>([&](auto out) { out.setParent(id); })),
              CUDA_ERROR_INVALID_HANDLE);
  }
}

TEST_F(BadTenant, AnUploadMustLieWithinItsRowsAndALivingBlock) {
  const wire::Rows all{block_, kBlockBytes};
  EXPECT_EQ(upload(all, kBlockBytes), CUDA_SUCCESS);
  EXPECT_EQ(upload({block_, 8}, 9), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(upload({block_, 8}, 8, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(upload({block_ + 8, 8}, 8, UINT64_MAX), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(ask(Message::FREE, encode<wire::Free>([&](auto out) { out.setAddress(block_); })), CUDA_SUCCESS);
  EXPECT_EQ(upload(all, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(BadTenant, EveryKindOfCopyRefusesRowsThatLeaveTheirBlock) {
  const std::vector<wire::Rows> bad = {{block_ - 1, 2},
                                       {block_ + 1, kBlockBytes},
                                       {block_, UINT64_MAX},
                                       {block_, 0 - block_ + 8},
                                       {block_, 1, 2, kBlockBytes},
                                       {block_, 1, 2, UINT64_MAX},
                                       {block_, 1, 3, std::uint64_t{1} << 63},
                                       {block_, 1, kBlockBytes, 0}};
  for (const wire::Rows& rows : bad) {
    SCOPED_TRACE(&rows - bad.data());
    const wire::Rows packed{block_, rows.width, rows.count, rows.width};
    const std::string fill = encode<wire::Fill>([&](auto out) {
      wire::write(out.initTo(), rows);
      out.setElementSize(1);
    });
    EXPECT_EQ(upload(rows, 1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(ask(Message::DOWNLOAD, encode<wire::Download>([&](auto out) { wire::write(out.initFrom(), rows); })),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(copy(rows, packed), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(copy(packed, rows), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(ask(Message::FILL, fill), CUDA_ERROR_INVALID_VALUE);
  }
}

TEST_F(BadTenant, AMirrorMustLieInTheWindowOrBeAManagedVariable) {
  constexpr std::uint64_t kWindow = 320 * kGiB, kSize = kMiB;  // Clear of the sanitizers' memory.
  const auto mirror = [&](Message message, wire::Mirror::Kind kind, std::uint64_t address, std::uint64_t size) {
    return ask(message, encode<wire::Mirror>([&](auto out) {
                 out.setKind(kind);
                 out.setAddress(address);
                 out.setSize(size);
               }));
  };
  using enum wire::Mirror::Kind;
  EXPECT_EQ(mirror(Message::MIRROR, PINNED, kWindow, 8), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(ask(Message::HELLO, encode<wire::Hello>([](auto out) {
                  out.setWindowBase(kWindow);
                  out.setWindowSize(kSize);
                })),
            CUDA_SUCCESS);
  for (const auto kind : {PINNED, MANAGED, VARIABLE}) {
    for (const auto [address, size] : {std::array{block_, kBlockBytes},
                                       {kWindow - 1, 2},
                                       {kWindow, kSize + 1},
                                       {kWindow + 8, UINT64_MAX},
                                       {kWindow, 0}})
      EXPECT_EQ(mirror(Message::MIRROR, kind, address, size), CUDA_ERROR_INVALID_VALUE) << address << " " << size;
  }
  EXPECT_EQ(mirror(Message::MIRROR, PINNED, kWindow, 8), CUDA_SUCCESS);
  EXPECT_EQ(mirror(Message::MIRROR, PINNED, kWindow + 16, 8), CUDA_ERROR_ALREADY_MAPPED);
  EXPECT_EQ(ask(Message::FREE, encode<wire::Free>([](auto out) { out.setAddress(kWindow); })),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(mirror(Message::DROP_MIRROR, PINNED, kWindow, kSize), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(mirror(Message::DROP_MIRROR, PINNED, kWindow, 8), CUDA_SUCCESS);
}

TEST_F(BadTenant, AnAnswerToNoCallbackIsRefusedAndAPatchThatIsCutShortEndsTheSession) {
  EXPECT_EQ(ask(Message::RESUME, encode<wire::Resume>([](auto out) { out.setGate(1); }), {.payloadBytes = 8}),
            CUDA_ERROR_INVALID_VALUE);
  send({.call = wire::callOf(Message::PATCH), .payloadBytes = 32}, "");
  EXPECT_THAT(farewell(), HasSubstr("a patch is cut short"));
}

TEST_F(BadTenant, AnImageThatIsCutShortIsRefused) {
  EXPECT_EQ(
      ask(Message::LOAD, encode<wire::Load>([](auto out) { out.setId(2); }), {.context = kContext, .payloadBytes = 64}),
      CUDA_ERROR_INVALID_IMAGE);
}

}  // namespace
}  // namespace fargpu::test
