// Stream-ordered allocation, pools, and virtual memory.
#include "work.h"

namespace {

constexpr std::size_t kCount = 5000, kBytes = kCount * sizeof(Word);

void blocksOfManySizes() {
  CUstream stream = newStream();
  std::map<std::size_t, CUdeviceptr> blocks;
  for (Word round = 0; round < 3; ++round) {
    for (std::size_t count = 1 + round; count < 1'000'000; count = count * 5 + 1) {
      const CUdeviceptr block = allocateOn(stream, count * sizeof(Word));
      CU(cuMemsetD32Async, block, count, count, stream);
      blocks[count] = block;
    }
    std::erase_if(blocks, [&, odd = false](const auto& each) mutable {
      EXPECT_SAME(download(each.second, each.first, stream), Words(each.first, each.first));
      odd = !odd;
      if (odd) CU(cuMemFreeAsync, each.second, stream);
      return odd;
    });
  }
  for (const auto& [count, block] : blocks) CU(cuMemFree, block);
}

// A block is freed when its stream gets there, so another stream must not write to it before then.
void aFreeKeepsItsPlace() {
  const CUdeviceptr result = onDevice(Words(kCount));
  CUstream slow = newStream(), eager = newStream();
  const CUdeviceptr first = allocateOn(slow, kBytes);
  CU(cuMemsetD32Async, first, 1, kCount, slow);
  linger(slow);
  CU(cuMemcpyDtoDAsync, result, first, kBytes, slow);
  CU(cuMemFreeAsync, first, slow);
  const CUdeviceptr second = allocateOn(eager, kBytes);
  CU(cuMemsetD32Async, second, 2, kCount, eager);
  EXPECT_SAME(download(result, kCount, slow), Words(kCount, 1));
  EXPECT_SAME(download(second, kCount, eager), Words(kCount, 2));
  CU(cuMemFreeAsync, second, slow);
}

void copiesInFlightSurviveTheFree() {
  constexpr std::size_t kLarge = 300'000;
  const std::span in = pinned(series(kLarge, 1)), out = pinned(Words(kLarge));
  CUstream stream = newStream();
  const CUdeviceptr block = allocateOn(stream, in.size_bytes());
  Gate gate(stream);
  CU(cuMemcpyHtoDAsync, block, in.data(), in.size_bytes(), stream);
  CU(cuMemcpyDtoHAsync, out.data(), block, out.size_bytes(), stream);
  CU(cuMemFreeAsync, block, stream);
  gate.open();
  CU(cuMemFreeAsync, onDevice({1}), stream);  // A plain block may be freed this way too.
  CU(cuStreamSynchronize, stream);
  EXPECT_SAME(out, in);
}

void poolsCountTheirMemory() {
  CUmemoryPool pool = newPool();
  cuuint64_t keepAll = UINT64_MAX, zero = 0;
  CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keepAll);
  EXPECT(amount(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) == keepAll);
  const CUdeviceptr block = allocateOn(nullptr, 3 * kMebibyte, pool);
  CU(cuCtxSynchronize);
  EXPECT(pointerAttribute<CUmemoryPool>(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block) == pool);
  EXPECT_EQ(pointerAttribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block + 1), CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 3 * kMebibyte);
  CU(cuMemFreeAsync, block, nullptr);
  CU(cuCtxSynchronize);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 3 * kMebibyte);
  EXPECT(amount(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= 3 * kMebibyte);
  CU(cuMemPoolTrimTo, pool, 0);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &zero);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 0);
  CU(cuMemPoolDestroy, pool);
}

void theCurrentPool() {
  CUmemoryPool mine = newPool(), standard = nullptr, current = nullptr;
  CU(cuDeviceGetDefaultMemPool, &standard, 0);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemPoolDestroy, standard);
  CU(cuDeviceSetMemPool, 0, mine);
  CU(cuDeviceGetMemPool, &current, 0);
  EXPECT(current == mine);
  const CUdeviceptr block = allocateOn(nullptr, kMebibyte);
  EXPECT_EQ(amount(mine, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), kMebibyte);
  CUmemAccess_flags access{};
  CUmemLocation where = kFirstDevice;
  CU(cuMemPoolGetAccess, &access, mine, &where);
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

  CU(cuMemPoolDestroy, mine);  // Its block lives on.
  CU(cuDeviceGetMemPool, &current, 0);
  EXPECT(current == standard);
  upload(block, series(kCount, 1));
  EXPECT_SAME(download(block, kCount), series(kCount, 1));
  CU(cuMemFreeAsync, block, nullptr);
}

void exhaustionIsReportedByTheAllocation() {
  CUmemoryPool small = newPool(64 * kMebibyte);
  CUdeviceptr block = 0;
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync, &block, 256 * kMebibyte, small, nullptr);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync, &block, std::size_t{1} << 42, nullptr);
  for (int i = 0; i < 8; ++i) CU(cuMemFreeAsync, allocateOn(nullptr, 48 * kMebibyte, small), nullptr);
  CU(cuCtxSynchronize);
}

constexpr CUmemAllocationProp kPhysical = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};

// Reserved addresses, in pieces of the smallest size that can be mapped.
struct Reservation {
  explicit Reservation(std::size_t pieces) {
    NEED_ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    CU(cuMemGetAllocationGranularity, &piece, &kPhysical, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    CU(cuMemAddressReserve, &base, pieces * piece, 0, 0, 0);
  }

  CUdeviceptr at(std::size_t index) const { return base + index * piece; }

  CUmemGenericAllocationHandle create() const {
    CUmemGenericAllocationHandle memory = 0;
    CU(cuMemCreate, &memory, piece, &kPhysical, 0);
    return memory;
  }

  void map(std::size_t index, CUmemGenericAllocationHandle memory) const {
    const CUmemAccessDesc access{kFirstDevice, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CU(cuMemMap, at(index), piece, 0, memory, 0);
    CU(cuMemSetAccess, at(index), piece, &access, 1);
  }

  std::size_t piece = 0;
  CUdeviceptr base = 0;
};

void workCrossesAdjacentMappings() {
  const Reservation range(3);
  for (const std::size_t index : {2, 0, 1}) {
    const auto memory = range.create();
    range.map(index, memory);
    CU(cuMemRelease, memory);  // The mapping keeps it.
  }
  const std::size_t count = (range.piece + 2 * kBytes) / sizeof(Word);
  const CUdeviceptr across = range.at(1) - kBytes, other = onDevice(Words(count));
  Words expected = series(count, 1);
  upload(across, expected);
  CU(cuMemsetD32, range.at(1) - 8, 5, 4);
  fold(range.at(2) - 8, 4, 6);
  std::fill_n(&expected[kCount - 2], 4, 5);
  for (Word& word : std::span(&expected[count - kCount - 2], 4)) word = folded(word, 6);
  EXPECT_SAME(download(across, count), expected);
  CU(cuMemcpy, other, across, count * sizeof(Word));
  EXPECT_SAME(download(other, count), expected);
  CU(cuMemUnmap, range.base, 3 * range.piece);
  CU(cuMemAddressFree, range.base, 3 * range.piece);
}

void memoryKeepsItsContentsWhereverItIsMapped() {
  const Reservation range(3);
  const auto memory = range.create();
  range.map(0, memory);
  range.map(1, memory);
  upload(range.at(0), series(kCount, 1));
  fold(range.at(1), kCount, 2);
  EXPECT_SAME(download(range.at(0), kCount), folded(series(kCount, 1), 2));
  for (const std::size_t index : {0, 1}) CU(cuMemUnmap, range.at(index), range.piece);
  range.map(0, range.create());
  range.map(2, memory);
  upload(range.at(0), Words(kCount));
  EXPECT_SAME(download(range.at(2), kCount), folded(series(kCount, 1), 2));
}

void mappingsDescribeThemselves() {
  const Reservation range(2);
  const auto memory = range.create();
  range.map(1, memory);
  CUmemGenericAllocationHandle found = 0;
  CUmemAllocationProp properties{};
  unsigned long long access = 0;
  CU(cuMemRetainAllocationHandle, &found, reinterpret_cast<void*>(range.at(1) + 100));
  EXPECT_EQ(found, memory);
  CU(cuMemRelease, found);
  CU(cuMemGetAllocationPropertiesFromHandle, &properties, memory);
  EXPECT(properties.type == kPhysical.type && properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  CU(cuMemGetAccess, &access, &kFirstDevice, range.at(1));
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  EXPECT_EQ(pointerAttribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range.at(1)), CU_MEMORYTYPE_DEVICE);
  CU(cuMemRelease, memory);
}

void mappingErrors() {
  const Reservation range(2);
  CUmemGenericAllocationHandle memory = 0;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemCreate, &memory, range.piece + 1, &kPhysical, 0);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemCreate, &memory, std::size_t{1} << 42, &kPhysical, 0);
  memory = range.create();
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemMap, range.base + 256, range.piece, 0, memory, 0);
  range.map(0, memory);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemMap, range.base, range.piece, 0, memory, 0);
  const Words words(4);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyHtoD, range.at(1) - 8, words.data(), 16);
  CU(cuCtxSynchronize);
}

// As PyTorch's expandable segments do.
void reservationsMayExceedTheDevice() {
  std::size_t total = 0;
  CU(cuDeviceTotalMem, &total, 0);
  const std::size_t pieces = total / Reservation(1).piece * 9 / 8;
  for (Word i = 0; i < 8; ++i) {
    const Reservation range(pieces);
    range.map(pieces - 1, range.create());
    upload(range.at(pieces) - 4, {i});
    EXPECT_EQ(wordAt(range.at(pieces) - 4), i);
  }
}

}  // namespace

int main() {
  start();
  RUN(blocksOfManySizes);
  RUN(aFreeKeepsItsPlace);
  RUN(copiesInFlightSurviveTheFree);
  RUN(poolsCountTheirMemory);
  RUN(theCurrentPool);
  RUN(exhaustionIsReportedByTheAllocation);
  RUN(workCrossesAdjacentMappings);
  RUN(memoryKeepsItsContentsWhereverItIsMapped);
  RUN(mappingsDescribeThemselves);
  RUN(mappingErrors);
  RUN(reservationsMayExceedTheDevice);
}
