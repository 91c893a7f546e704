// Copies and fills. Each reaches the driver as an asynchronous one, with the offsets into linear memory added up.
#include "tests/crossing/objects.h"

namespace fargpu::test::crossing {
namespace {

constexpr std::size_t kCopied = 83, kWidth = 24, kHeight = 3, kDepth = 2;

// A blocking call works in the default stream.
struct CopyStream {
  Token arriving = takes("hStream") ? itsStream() : trial.threadStream;
  Argument given = ifTaken("hStream", arriving);
};

CASE("cuMemcpy", "cuMemcpyAsync", "cuMemcpyHtoD_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoHAsync_v2",
     "cuMemcpyDtoD_v2", "cuMemcpyDtoDAsync_v2") {
  const CopyStream stream;
  const auto copies = [&](std::string_view way, std::string_view as, const Argument& to, const Argument& from,
                          Timing timing) {
    if (named(way) || !named("to"))
      forwardsAs({to, from, kCopied, stream.given}, {{as, {to, from, kCopied, stream.arriving}}}, timing);
  };
  copies("HtoD", "cuMemcpyHtoDAsync_v2", memory() + 5, in(noise(kCopied)), kQueued);
  copies("DtoH", "cuMemcpyDtoHAsync_v2", out(noise(kCopied)), memory() + 7, kAtOnce);
  copies("DtoD", "cuMemcpyDtoDAsync_v2", memory() + 5, memory() + 7, kQueued);
}

CASE("cuMemcpy2D_v2", "cuMemcpy2DAsync_v2") {
  constexpr std::size_t kHostPitch = 32, kDevicePitch = 512;
  constexpr auto kHost = CU_MEMORYTYPE_HOST, kDevice = CU_MEMORYTYPE_DEVICE;
  const CopyStream stream;
  const auto copies = [&](const CUDA_MEMCPY2D& given, const CUDA_MEMCPY2D& arriving, Timing timing) {
    forwardsAs({in(given), stream.given}, {{"cuMemcpy2DAsync_v2", {in(arriving), stream.arriving}}}, timing);
  };
  // On the host, the rectangle is at column 3 of row 1.
  const Data packed = noise(kWidth * kHeight), around = noise(kHostPitch * (kHeight + 1));
  Data spread = around;
  for (std::size_t row = 0; row < kHeight; ++row)
    spread.bytes.replace((row + 1) * kHostPitch + 3, kWidth, packed.bytes, row * kWidth, kWidth);
  const CUdeviceptr block = memory(), corner = block + 7 * kDevicePitch + 5;

  copies({3, 1, kHost, in(spread), 0, nullptr, kHostPitch, 5, 7, kDevice, nullptr, block, nullptr, kDevicePitch, kWidth,
          kHeight},
         {0, 0, kHost, in(packed), ignored(), nullptr, kWidth, 0, 0, kDevice, nullptr, corner, nullptr, kDevicePitch,
          kWidth, kHeight},
         kQueued);
  copies({5, 7, kDevice, nullptr, block, nullptr, kDevicePitch, 3, 1, kHost, inout(around, spread), 0, nullptr,
          kHostPitch, kWidth, kHeight},
         {0, 0, kDevice, nullptr, corner, nullptr, kDevicePitch, 0, 0, kHost, out(packed), ignored(), nullptr, kWidth,
          kWidth, kHeight},
         kAtOnce);
}

// One half of a CUDA_MEMCPY3D.
struct End {
  std::size_t x, y, z, level;
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  CUarray array;
  CUcontext context;  // Reserved, except between peers.
  std::size_t pitch, height;
};

Token box(const End& from, const End& to, std::size_t width, std::size_t height, std::size_t depth) {
  static_assert(sizeof(CUDA_MEMCPY3D) == 2 * sizeof(End) + 3 * sizeof(std::size_t));
  return in(list({from, to, width, height, depth}));
}

End arrayEnd(Token array, std::size_t x, std::size_t y = 0, std::size_t z = 0) {
  return {x, y, z, 0, CU_MEMORYTYPE_ARRAY, nullptr, 0, array, nullptr, ignored(), ignored()};
}
End deviceEnd(CUdeviceptr address, std::size_t pitch = kCopied, std::size_t height = 1) {
  return {0, 0, 0, 0, CU_MEMORYTYPE_UNIFIED, nullptr, address, nullptr, nullptr, pitch, height};
}
End hostEnd(Token bytes) { return {0, 0, 0, 0, CU_MEMORYTYPE_HOST, bytes, 0, nullptr, nullptr, kCopied, 1}; }

void forwardsAsRow(Arguments arguments, const End& from, const End& to) {
  const CopyStream stream;
  arguments.insert(arguments.end(), {kCopied, stream.given});
  forwardsAs(arguments, {{"cuMemcpy3DAsync_v2", {box(from, to, kCopied, 1, 1), stream.arriving}}});
}

CASE("cuMemcpyHtoA_v2", "cuMemcpyHtoAAsync_v2") {
  const Token array = make("CUarray"), bytes = in(noise(kCopied));
  forwardsAsRow({array, 12, bytes}, hostEnd(bytes), arrayEnd(array, 12));
}

CASE("cuMemcpyAtoH_v2", "cuMemcpyAtoHAsync_v2") {
  const Token array = make("CUarray"), bytes = out(noise(kCopied));
  forwardsAsRow({bytes, array, 12}, arrayEnd(array, 12), hostEnd(bytes));
}

CASE("cuMemcpyDtoA_v2") {
  const Token array = make("CUarray");
  const CUdeviceptr from = memory() + 5;
  forwardsAsRow({array, 12, from}, deviceEnd(from), arrayEnd(array, 12));
}

CASE("cuMemcpyAtoD_v2") {
  const Token array = make("CUarray");
  const CUdeviceptr to = memory() + 5;
  forwardsAsRow({to, array, 12}, arrayEnd(array, 12), deviceEnd(to));
}

CASE("cuMemcpyAtoA_v2") {
  const Token to = make("CUarray"), from = make("CUarray");
  forwardsAsRow({to, 12, from, 20}, arrayEnd(from, 20), arrayEnd(to, 12));
}

CASE("cuMemcpy3D_v2", "cuMemcpy3DAsync_v2") {
  const CopyStream stream;
  const CUdeviceptr block = memory();
  const End given{5, 6, 7, 0, CU_MEMORYTYPE_DEVICE, nullptr, block, nullptr, nullptr, 64, 10};
  const End arriving = deviceEnd(block + (7 * 10 + 6) * 64 + 5, 64, 10), array = arrayEnd(make("CUarray"), 8, 9, 11);
  forwardsAs({box(given, array, kWidth, kHeight, kDepth), stream.given},
             {{"cuMemcpy3DAsync_v2", {box(arriving, array, kWidth, kHeight, kDepth), stream.arriving}}});
  forwardsAs({box(array, given, kWidth, kHeight, kDepth), stream.given},
             {{"cuMemcpy3DAsync_v2", {box(array, arriving, kWidth, kHeight, kDepth), stream.arriving}}});
}

// These arrive as they are, unless the stream is the thread's, which only an asynchronous call can name.
void forwardsBetweenPeers(Arguments arguments, std::string_view asynchronous, Timing timing) {
  if (!named("Async") && !perThread()) return static_cast<void>(forwards(arguments));
  const CopyStream stream;
  Arguments arriving = arguments;
  arguments.push_back(stream.given);
  arriving.emplace_back(stream.arriving);
  forwardsAs(arguments, {{asynchronous, arriving}}, timing);
}

CASE("cuMemcpyPeer", "cuMemcpyPeerAsync") {
  forwardsBetweenPeers({memory() + 5, makeContext(), memory() + 7, makeContext(), kCopied}, "cuMemcpyPeerAsync",
                       kQueued);
}

CASE("cuMemcpy3DPeer", "cuMemcpy3DPeerAsync") {
  const End from{5, 6, 7, 0, CU_MEMORYTYPE_DEVICE, nullptr, memory(), nullptr, makeContext(), 64, 10};
  const End to{8, 9, 11, 0, CU_MEMORYTYPE_ARRAY, nullptr, 0, make("CUarray"), makeContext()};
  forwardsBetweenPeers({box(from, to, kWidth, kHeight, kDepth)}, "cuMemcpy3DPeerAsync", kAtOnce);
}

// A batch arrives as its copies.
CASE("cuMemcpyBatchAsync") {
  const Token stream = itsStream(), bytes = in(noise(kCopied));
  const CUdeviceptr first = memory(), second = memory(), from = memory();
  forwardsAs({in(list({first, second})), in(list({bytes, from})), in(list({kCopied, kWidth})), 2,
              in(CUmemcpyAttributes{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM}), in(std::size_t{0}), 1,
              ifTaken("failIdx", out(SIZE_MAX)), stream},
             {{"cuMemcpyHtoDAsync_v2", {first, bytes, kCopied, stream}},
              {"cuMemcpyDtoDAsync_v2", {second, from, kWidth, stream}}},
             kQueued);
}

CASE("cuMemcpy3DBatchAsync") {
  const Token stream = itsStream(), array = make("CUarray");
  const CUdeviceptr from = memory();
  CUDA_MEMCPY3D_BATCH_OP copy{.extent = {6, kHeight, kDepth}, .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  copy.src = {CU_MEMCPY_OPERAND_TYPE_POINTER, {.ptr = {from, 16, 10}}};
  copy.dst = {CU_MEMCPY_OPERAND_TYPE_ARRAY, {.array = {array, {2, 9, 11}}}};
  const Token ofFloats = out(CUDA_ARRAY3D_DESCRIPTOR{64, 64, 64, CU_AD_FORMAT_FLOAT, 1});
  forwardsAs({1, in(copy), ifTaken("failIdx", reported({}, trial.failing ? 0 : SIZE_MAX)), 0, stream},
             {{"cuMemcpy3DAsync_v2",
               {box(deviceEnd(from, 64, 10), arrayEnd(array, 8, 9, 11), kWidth, kHeight, kDepth), stream}},
              {"cuArray3DGetDescriptor_v2", {ofFloats, array}}});
}

CASE("cuMemsetD8_v2", "cuMemsetD8Async", "cuMemsetD16_v2", "cuMemsetD16Async", "cuMemsetD32_v2", "cuMemsetD32Async",
     "cuMemsetD2D8_v2", "cuMemsetD2D8Async", "cuMemsetD2D16_v2", "cuMemsetD2D16Async", "cuMemsetD2D32_v2",
     "cuMemsetD2D32Async") {
  const std::string_view symbol = trial.function->plain;
  const std::string asynchronous = std::string(symbol.substr(0, symbol.find_first_of("_A"))) + "Async";
  const CopyStream stream;
  Arguments given = named("2D") ? Arguments{memory() + 8, 512, any<unsigned>(), kWidth, kHeight}
                                : Arguments{memory() + 8, any<unsigned>(), kCopied};
  Arguments arriving = given;
  given.push_back(stream.given);
  arriving.emplace_back(stream.arriving);
  forwardsAs(given, {{asynchronous, arriving}}, kQueued);
}

}  // namespace
}  // namespace fargpu::test::crossing
