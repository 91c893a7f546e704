// Device, host and managed memory, pools and mappings.
#include <gtest/gtest.h>

#include "tests/crossing/objects.h"
#include "transport/base/fd.h"

namespace fargpu::test::crossing {
namespace {

CASE("cuMemAlloc_v2") { forwards({out(address()), someSize()}); }
CASE("cuMemAllocPitch_v2") { forwards({out(address()), out(std::size_t{512}), 300, 7, 16}); }
CASE("cuMemFree_v2") { forwards({memory()}, kQueued); }
CASE("cuMemGetInfo_v2") { forwards({out(deviceBytes(1) / 2), out(deviceBytes(1))}); }

CASE("cuMemGetAddressRange_v2") {
  const CUdeviceptr block = memory();
  answers({out(block), out(kBlockBytes), block + 9});
}

CASE("cuPointerGetAttribute", "cuPointerGetAttributes") {
  const CUdeviceptr block = memory();
  const std::vector<std::pair<CUpointer_attribute, Data>> facts{
      {CU_POINTER_ATTRIBUTE_CONTEXT, trial.context},
      {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_MEMORYTYPE_DEVICE},
      {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, kTrialDevice},
      {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, block},
      {CU_POINTER_ATTRIBUTE_RANGE_SIZE, kBlockBytes}};
  Data attributes, places;
  for (const auto& [attribute, value] : facts) {
    if (!takes("attributes")) answers({out(value), attribute, block + 9});
    attributes = list({attributes, attribute});
    places = list({places, out(value)});
  }
  if (takes("attributes")) answers({facts.size(), in(attributes), in(places), block + 9});
}

CASE("cuPointerSetAttribute") {
  const CUdeviceptr block = memory();
  answers({in(1), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block});
  prepareAs("cuPointerGetAttribute", {out(true, 3), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block}, {});
}

constexpr std::size_t kHostBytes = 4096;

// Once work names a host block, its bytes are there for the driver, and what the driver writes comes back.
void expectDeviceToReach(std::uint64_t host, CUdeviceptr device) {
  const Data before = noise(kHostBytes), after = noise(kHostBytes);
  before.bytes.copy(reinterpret_cast<char*>(host), kHostBytes);
  const Arguments work{nullptr, device, 1, 0};
  prepareAs("cuStreamWriteValue32_v2", work, {{"cuStreamWriteValue32_v2", work, {}, [&](Visit& call) {
                                                 EXPECT_TRUE(call.read(device, kHostBytes) == before.bytes);
                                                 call.write(device, after.bytes);
                                               }}});
  EXPECT_TRUE(std::string_view(reinterpret_cast<char*>(host), kHostBytes) == after.bytes);
}

std::uint64_t pinned(unsigned flags = 0) {
  const Token block = unknown();
  prepareAs("cuMemHostAlloc", {out(block), kHostBytes, flags}, {});
  return inProgram(block);
}

std::uint64_t pageable() {
  alignas(kHostBytes) static std::array<char, kHostBytes> page;
  return wordOf(page.data());
}

// The worker pins memory of its own for the block, at the address that the device knows it by.
Arrival pinning(Token device) {
  return {"cuMemHostRegister_v2", {device, unknown(), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP}};
}

CUdeviceptr devicePointerOf(std::uint64_t host) {
  const Token device = unknown();
  prepareAs("cuMemHostGetDevicePointer_v2", {out(device), host, 0}, {pinning(device)});
  EXPECT_EQ(inProgram(device), inDriver(device));
  return inProgram(device);
}

CASE("cuMemAllocHost_v2", "cuMemHostAlloc") {
  const Token block = unknown();
  answers({out(block), kHostBytes, ifTaken("Flags", CU_MEMHOSTALLOC_DEVICEMAP)});
  expectDeviceToReach(inProgram(block), inProgram(block));
}

CASE("cuMemHostRegister_v2") {
  answers({pageable(), kHostBytes, CU_MEMHOSTREGISTER_DEVICEMAP});
  expectDeviceToReach(pageable(), devicePointerOf(pageable()));
}

CASE("cuMemHostGetDevicePointer_v2") {
  const std::uint64_t host = pinned();
  answers({out(host + 8), host + 8, 0}, {pinning({host})});
}

CASE("cuMemHostGetFlags") {
  constexpr unsigned kFlags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_WRITECOMBINED;
  answers({out(kFlags), pinned(kFlags)});
}

CASE("cuMemFreeHost", "cuMemHostUnregister") {
  const std::uint64_t host = named("Free") ? pinned() : pageable();
  if (!named("Free")) prepareAs("cuMemHostRegister_v2", {host, kHostBytes, 0}, {});
  answers({host}, {{"cuMemHostUnregister", {devicePointerOf(host)}}});
  unsigned flags = 0;
  EXPECT_EQ(cuMemHostGetFlags(&flags, reinterpret_cast<void*>(host)), CUDA_ERROR_INVALID_VALUE);
}

// The driver maps device memory at the block's address, and is sent what the program writes there.
CASE("cuMemAllocManaged") {
  const Token block = unknown(), allocation = handle(), size = unknown();
  const CUmemAllocationProp here{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, kTrialDevice}};
  answers({out(block), kHostBytes, CU_MEM_ATTACH_GLOBAL},
          {{"cuMemCreate", {out(allocation), size, in(here), 0}}, {"cuMemMap", {block, size, 0, allocation, 0}}});
  EXPECT_EQ(inProgram(block), inDriver(block));
  EXPECT_GE(inDriver(size), kHostBytes);

  const Data written = noise(64);
  written.bytes.copy(reinterpret_cast<char*>(inProgram(block)), written.size());
  const Arguments launch{make("CUfunction")};
  prepareAs(
      "cuLaunch", launch,
      {{"cuLaunch", launch}, {"cuMemcpyHtoDAsync_v2", {block, in(written), written.size(), unknown()}, ignored()}});
}

// Each end has a whole copy of a managed block, so hints are only remembered.
struct Managed {
  Managed() {
    const Token block = unknown();
    prepareAs("cuMemAllocManaged", {out(block), kHostBytes, CU_MEM_ATTACH_GLOBAL}, {});
    start = inProgram(block);
  }
  void expect(CUmem_range_attribute attribute, int value) const {
    prepareAs("cuMemRangeGetAttribute", {out(value), sizeof value, attribute, start, kHostBytes}, {});
  }
  CUdeviceptr start;
};

Argument secondDevice() { return takes("location") ? Argument(CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, 2}) : 2; }

CASE("cuMemAdvise", "cuMemAdvise_v2") {
  const Managed block;
  answers({block.start, kHostBytes, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, secondDevice()});
  block.expect(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 2);
}

CASE("cuMemPrefetchAsync", "cuMemPrefetchAsync_v2") {
  const Managed block;
  answers({block.start, kHostBytes, secondDevice(), ifTaken("flags", 0), itsStream()});
  block.expect(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 2);
}

CASE("cuMemPrefetchBatchAsync") {
  const Managed first, second;
  const Data locations = list({CU_MEM_LOCATION_TYPE_DEVICE, 2, CU_MEM_LOCATION_TYPE_HOST, 0});
  answers({in(list({first.start, second.start})), in(list({kHostBytes, kHostBytes})), 2, in(locations),
           in(list({0UL, 1UL})), 2, 0, itsStream()});
  first.expect(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 2);
  second.expect(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, CU_DEVICE_CPU);
}

CASE("cuMemDiscardBatchAsync") { answers({in(Managed().start), in(kHostBytes), 1, 0, itsStream()}); }
CASE("cuStreamAttachMemAsync") { answers({itsStream(), Managed().start, 0, CU_MEM_ATTACH_SINGLE}); }

CASE("cuMemRangeGetAttribute", "cuMemRangeGetAttributes") {
  constexpr auto kAccess = CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
  const Managed block;
  prepareAs("cuMemAdvise", {block.start, kHostBytes, CU_MEM_ADVISE_SET_ACCESSED_BY, 2}, {});
  const Token devices = out(list({2, CU_DEVICE_INVALID}));
  answers(takes("attributes")
              ? Arguments{in(list({out(0), devices})), in(list({sizeof(int), 2 * sizeof(int)})),
                          in(list({CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, kAccess})), 2, block.start, kHostBytes}
              : Arguments{devices, 2 * sizeof(int), kAccess, block.start, kHostBytes});
}

CASE("cuMemPoolGetAttribute", "cuMemPoolSetAttribute") {
  const auto value = [](const Data& data) { return named("Get") ? out(data) : in(data); };
  forwards({make("CUmemoryPool"), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, value(sample<int>())});
  forwards({make("CUmemoryPool"), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, value(sample<cuuint64_t>())});
}

CASE("cuMemMap", "cuMemUnmap", "cuMemRetainAllocationHandle") {
  const Token allocation = make("CUmemGenericAllocationHandle");
  const CUdeviceptr start = address();
  const Arguments map{start, kBlockBytes, sample<std::size_t>(), allocation, sample<unsigned long long>()};
  if (named("cuMemMap")) return static_cast<void>(forwards(map));
  prepare("cuMemMap", map);
  forwards(named("Unmap") ? Arguments{start, kBlockBytes} : Arguments{out(allocation), start + 9});
}

// The program gets a descriptor of its own. The driver that imports it gets the file that the driver exported.
CASE("cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemPoolExportToShareableHandle",
     "cuMemPoolImportFromShareableHandle") {
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  const auto step = [](std::string_view symbol, const Arguments& given, const Arguments& arriving, const auto& also) {
    const Arrivals arrivals{{symbol, arriving, {}, also}};
    if (symbol == trial.function->plain) return forwardsAs(given, arrivals);
    prepareAs(symbol, given, arrivals);
    return true;
  };
  const bool pool = named("Pool");
  const char* const type = pool ? "CUmemoryPool" : "CUmemGenericAllocationHandle";
  const Token object = make(type);
  const std::string contents = someText();
  const Data flags = sample<unsigned long long>();

  int descriptor = -1;
  const auto giveFile = [&](Visit& call) {
    call.write(call.word(0), Data(static_cast<int>(call.ask({Step::kMakeFile, {}, contents}).words[0])).bytes);
  };
  if (!step(pool ? "cuMemPoolExportToShareableHandle" : "cuMemExportToShareableHandle",
            {&descriptor, object, kType, flags}, {unknown(), object, kType, flags}, giveFile)) {
    return;
  }
  const Fd owned(descriptor);
  Arguments import{out(fresh(type)), twoSided(descriptor, 0), kType};
  if (pool) import.emplace_back(flags);
  step(pool ? "cuMemPoolImportFromShareableHandle" : "cuMemImportFromShareableHandle", import, import,
       [&](Visit& call) { EXPECT_EQ(call.ask({Step::kReadFile, {call.word(1)}}).bytes, contents); });
}

// The program gets a token of fargpu's. The driver that imports it gets the handle that the driver exported.
CASE("cuIpcGetMemHandle", "cuIpcOpenMemHandle_v2", "cuIpcGetEventHandle", "cuIpcOpenEventHandle",
     "cuMemPoolExportPointer", "cuMemPoolImportPointer") {
  const auto step = [](std::string_view symbol, const Arguments& given, const Arrival& arrival) {
    if (symbol == trial.function->target) return forwardsAs(given, {arrival});
    prepareAs(symbol, given, {arrival});
    return true;
  };
  const bool pool = named("Pool"), event = named("Event");
  const char* const exporting = pool ? "cuMemPoolExportPointer" : event ? "cuIpcGetEventHandle" : "cuIpcGetMemHandle";
  const Argument shared = event ? Argument(make("CUevent")) : Argument(memory());
  const Data drivers = sample<CUipcMemHandle>();
  CUipcMemHandle programs{};
  const auto giveHandle = [&](Visit& call) { call.write(call.word(0), drivers.bytes); };
  if (!step(exporting, {&programs, shared}, {exporting, {unknown(), shared}, {}, giveHandle})) return;
  const Data token = Data::raw(std::string(programs.reserved, sizeof programs));
  EXPECT_NE(token.bytes, drivers.bytes);

  const Token opened = event ? out(fresh("CUevent")) : out(address());
  if (event) {
    step("cuIpcOpenEventHandle", {opened, token}, {"cuIpcOpenEventHandle", {opened, drivers}});
  } else if (pool) {
    const Token into = make("CUmemoryPool");
    step("cuMemPoolImportPointer", {opened, into, in(token)}, {"cuMemPoolImportPointer", {opened, into, in(drivers)}});
  } else {
    const Data flags = sample<unsigned>();
    step("cuIpcOpenMemHandle_v2", {opened, token, flags}, {"cuIpcOpenMemHandle_v2", {opened, drivers, flags}});
  }
}

}  // namespace
}  // namespace fargpu::test::crossing
