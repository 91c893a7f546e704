// Copies of boxes between every kind of memory, batches of copies, and copies between two devices.
#include "work.h"

namespace {

constexpr std::size_t kWidth = 128, kHeight = 10, kDepth = 4, kCount = kWidth * kHeight * kDepth,
                      kBytes = kCount * sizeof(Word);

// The box is 7 by 3 by 2 words. It starts at (1, 2, 1) in the source and at (4, 0, 2) in the destination.
template <typename Copy>
Copy boxCopy(CUdeviceptr to, CUdeviceptr from) {
  Copy copy{.srcXInBytes = 4, .srcY = 2, .srcZ = 1, .srcDevice = from, .dstXInBytes = 16, .dstZ = 2, .dstDevice = to};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcPitch = copy.dstPitch = kWidth * sizeof(Word);
  copy.srcHeight = copy.dstHeight = kHeight;
  copy.WidthInBytes = 7 * sizeof(Word);
  copy.Height = 3;
  copy.Depth = 2;
  return copy;
}

constexpr std::size_t indexOf(std::size_t x, std::size_t y, std::size_t z) { return (z * kHeight + y) * kWidth + x; }

Words withBox(Words to, const Words& from) {
  for (std::size_t z = 0; z < 2; ++z) {
    for (std::size_t y = 0; y < 3; ++y) std::copy_n(&from[indexOf(1, 2 + y, 1 + z)], 7, &to[indexOf(4, y, 2 + z)]);
  }
  return to;
}

Words wordsAt(CUdeviceptr address) {
  Words words(kCount);
  CU(cuCtxSynchronize);
  CU(cuMemcpy, addressOf(words.data()), address, kBytes);
  return words;
}

void betweenEveryKind(const std::function<void(CUdeviceptr to, CUdeviceptr from)>& copyBox) {
  static std::vector<Words> pageable;
  const std::function<CUdeviceptr(const Words&)> kinds[] = {
      onDevice,
      [](const Words& words) { return addressOf(pageable.emplace_back(words).data()); },
      [](const Words& words) { return addressOf(pinned(words).data()); },
      [](const Words& words) { return addressOf(managed(words).data()); },
  };
  const Words source = series(kCount, 1), around = series(kCount, 2);
  for (const auto& makeSource : kinds) {
    for (const auto& makeDestination : kinds) {
      const CUdeviceptr to = makeDestination(around);
      copyBox(to, makeSource(source));
      EXPECT_SAME(wordsAt(to), withBox(around, source));
    }
  }
}

void boxes() {
  for (const bool async : {false, true}) {
    betweenEveryKind([&](CUdeviceptr to, CUdeviceptr from) {
      const auto copy = boxCopy<CUDA_MEMCPY3D>(to, from);
      async ? CU(cuMemcpy3DAsync, &copy, newStream()) : CU(cuMemcpy3D, &copy);
    });
  }
}

void batchesOfBoxes() {
  betweenEveryKind([](CUdeviceptr to, CUdeviceptr from) {
    const auto operand = [](CUdeviceptr base, std::size_t index) {
      return CUmemcpy3DOperand{CU_MEMCPY_OPERAND_TYPE_POINTER,
                               {.ptr = {base + index * sizeof(Word), kWidth * sizeof(Word), kHeight}}};
    };
    std::array<CUDA_MEMCPY3D_BATCH_OP, 2> parts{};
    for (const std::size_t y : {0, 1}) {
      parts[y] = {operand(from, indexOf(1, 2 + y, 1)),
                  operand(to, indexOf(4, y, 2)),
                  {7 * sizeof(Word), 1 + y, 2},
                  CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    }
    CU(cuMemcpy3DBatchAsync, parts.size(), parts.data(), 0, newStream());
  });
}

void aBoxMustFit() {
  auto copy = boxCopy<CUDA_MEMCPY3D>(onDevice(Words(kCount)), onDevice(Words(kCount)));
  copy.WidthInBytes = copy.srcPitch + 4;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpy3D, &copy);
  CU(cuCtxSynchronize);
}

void batches() {
  const CUdeviceptr onGpu = onDevice(series(kCount, 1)), target = onDevice(Words(3 * kCount));
  const std::span late = pinned(Words(kCount)), out = pinned(Words(kCount));
  Words passing = series(kCount, 3);
  std::array to = {addressOf(out.data()), target, target + kBytes, target + 2 * kBytes};
  std::array from = {onGpu, onGpu, addressOf(late.data()), addressOf(passing.data())};
  std::array sizes = {kBytes, kBytes, kBytes, kBytes};
  std::array<CUmemcpyAttributes, 2> orders = {
      {{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM}, {CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL}}};
  std::array<std::size_t, 2> starts = {0, 3};
  CUstream stream = newStream();
  linger(stream);
  onHost(stream, [&] { assign(late, series(kCount, 2)); });
  CU(cuMemcpyBatchAsync, to.data(), from.data(), sizes.data(), to.size(), orders.data(), starts.data(), 2, stream);
  assign(passing, Words(kCount));
  for (Word i = 0; i < 3; ++i) EXPECT_SAME(download(target + i * kBytes, kCount, stream), series(kCount, i + 1));
  EXPECT_SAME(out, series(kCount, 1));

  orders[0].srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_INVALID;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyBatchAsync, to.data(), from.data(), sizes.data(), 1, orders.data(),
        starts.data(), 1, stream);
}

CUcontext secondContext() {
  int devices = 0;
  CU(cuDeviceGetCount, &devices);
  NEED(devices > 1);
  CUcontext context = nullptr;
  CU(cuDevicePrimaryCtxRetain, &context, 1);
  return context;
}

template <typename Body>
auto within(CUcontext context, Body body) {
  CU(cuCtxPushCurrent, context);
  const auto result = body();
  CU(cuCtxPopCurrent, &context);
  return result;
}

CUdeviceptr onSecondDevice(const Words& words) {
  return within(secondContext(), [&] { return onDevice(words); });
}

void peerCopies() {
  const CUdeviceptr there = onSecondDevice(Words(kCount)), here = onDevice(series(kCount, 1));
  EXPECT_EQ(pointerAttribute<int>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, there), 1);
  linger(nullptr);
  fold(here, kCount, 2);
  CU(cuMemcpyPeer, there, secondContext(), here, currentContext(), kBytes);
  CUevent folding = within(secondContext(), [&] {
    linger(nullptr);
    fold(there, kCount, 3);
    return endOf(nullptr);
  });
  CUstream stream = newStream();
  CU(cuStreamWaitEvent, stream, folding, 0);
  CU(cuMemcpyPeerAsync, here, currentContext(), there, secondContext(), kBytes, stream);
  EXPECT_SAME(download(here, kCount, stream), folded(folded(series(kCount, 1), 2), 3));

  CU(cuMemcpyAsync, here, onSecondDevice(series(kCount, 4)), kBytes, stream);
  EXPECT_SAME(download(here, kCount, stream), series(kCount, 4));
}

// It names no context, and is still ordered with the work of both devices.
void aPlainCopyBetweenDevices() {
  const CUdeviceptr there = onSecondDevice(series(kCount, 1)), here = onDevice(Words(kCount));
  within(secondContext(), [&] {
    linger(nullptr);
    fold(there, kCount, 2);
    return 0;
  });
  linger(nullptr);
  linger(nullptr);
  CU(cuMemcpy, here, there, kBytes);
  within(secondContext(), [&] {
    fold(there, kCount, 3);
    return 0;
  });
  EXPECT_SAME(download(here, kCount), folded(series(kCount, 1), 2));
}

void peerBoxes() {
  const Words source = series(kCount, 1), around = series(kCount, 2);
  for (const bool async : {false, true}) {
    auto copy = boxCopy<CUDA_MEMCPY3D_PEER>(onDevice(around), onSecondDevice(source));
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcContext = secondContext();
    copy.dstContext = currentContext();
    async ? CU(cuMemcpy3DPeerAsync, &copy, nullptr) : CU(cuMemcpy3DPeer, &copy);
    EXPECT_SAME(wordsAt(copy.dstDevice), withBox(around, source));
  }
}

void peerAccess() {
  const CUdeviceptr there = onSecondDevice(series(kCount, 1)), here = onDevice(Words(kCount));
  int peerAccess = 0, supported = 0;
  CU(cuDeviceCanAccessPeer, &peerAccess, 0, 1);
  CU(cuDeviceGetP2PAttribute, &supported, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 0, 1);
  EXPECT_EQ(supported, peerAccess);
  NEED(peerAccess);
  GIVES(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, cuCtxDisablePeerAccess, secondContext());
  CU(cuCtxEnablePeerAccess, secondContext(), 0);
  GIVES(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess, secondContext(), 0);
  copyByKernel(here, there, kCount);
  EXPECT_SAME(download(here, kCount), series(kCount, 1));
  CU(cuCtxDisablePeerAccess, secondContext());
}

void bothDevicesUseOnePinnedBlock() {
  const std::span block = pinned(series(kCount, 1), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  CUevent first = within(secondContext(), [&] {
    fold(addressOf(block.data()), kCount, 2);
    return endOf(nullptr);
  });
  CU(cuStreamWaitEvent, nullptr, first, 0);
  fold(addressOf(block.data()), kCount, 3);
  CU(cuCtxSynchronize);
  EXPECT_SAME(block, folded(folded(series(kCount, 1), 2), 3));
}

void bothDevicesUseOneManagedBlock() {
  const std::span block = managed(series(kCount, 1));
  CUDA(within(secondContext(), [&] {
    fold(addressOf(block.data()), kCount, 2);
    return DRIVER(cuCtxSynchronize);
  }));
  fold(addressOf(block.data()), kCount, 3);
  CU(cuCtxSynchronize);
  EXPECT_SAME(block, folded(folded(series(kCount, 1), 2), 3));
}

}  // namespace

int main() {
  start();
  RUN(boxes);
  RUN(batchesOfBoxes);
  RUN(aBoxMustFit);
  RUN(batches);
  RUN(peerCopies);
  RUN(aPlainCopyBetweenDevices);
  RUN(peerBoxes);
  RUN(peerAccess);
  RUN(bothDevicesUseOnePinnedBlock);
  RUN(bothDevicesUseOneManagedBlock);
}
