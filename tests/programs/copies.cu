// Copies and memsets: every direction, awkward sizes and offsets, pageable and pinned.
#include <algorithm>
#include <cstring>

#include "runtime.h"

using Bytes = std::vector<unsigned char>;
constexpr size_t kSizes[] = {0, 1, 3, 255, 4095, 4096, 4097, 65535, 65536, 65537, 262145, 1 << 20, (9 << 20) + 5};

// Differs on every call and has no short period, so stale or misplaced bytes show.
Bytes noise(size_t size) {
  static unsigned state = 1;
  Bytes bytes(size);
  for (unsigned char* at = bytes.data(); at != bytes.data() + size; ++at) {
    state = state * 1664525 + 1013904223;
    *at = state >> 24;
  }
  return bytes;
}

struct Pinned {
  explicit Pinned(size_t size) { CUDA(cudaMallocHost(&data, size)); }
  Pinned(const Pinned&) = delete;
  ~Pinned() { CUDA(cudaFreeHost(data)); }
  unsigned char* data;
};

// Host, device, device, host. The zeros around the odd offset show a copy that overruns.
void roundTrips(bool inferred) {
  const auto kind = [&](cudaMemcpyKind stated) { return inferred ? cudaMemcpyDefault : stated; };
  for (const size_t size : kSizes) {
    const Bytes source = noise(size + 1);
    Bytes back(size + 2), expected(size + 2);
    DeviceArray<unsigned char> first(size + 3), second(size + 2);
    CUDA(cudaMemcpy(first.get() + 3, source.data(), size, kind(cudaMemcpyHostToDevice)));
    CUDA(cudaMemcpy(second.get() + 1, first.get() + 3, size, kind(cudaMemcpyDeviceToDevice)));
    CUDA(cudaMemcpy(back.data() + 1, second.get() + 1, size, kind(cudaMemcpyDeviceToHost)));
    std::copy_n(source.begin(), size, expected.begin() + 1);
    EXPECT(back == expected);
    EXPECT(second.read() == expected);
  }
}
void statedDirections() { roundTrips(false); }
void inferredDirections() { roundTrips(true); }

void pageableSourceIsFreeOnReturn() {
  for (const size_t size : {100, 3 << 20}) {
    const Bytes expected = noise(size);
    Bytes source = expected;
    DeviceArray<unsigned char> device(size);
    CUDA(cudaMemcpy(device.get(), source.data(), size, cudaMemcpyHostToDevice));
    std::memset(source.data(), 0, size);
    EXPECT(device.read() == expected);
  }
}

// The second upload must read what the download before it wrote, though the host never waited between them.
void pinnedMemoryFollowsStreamOrder() {
  cudaStream_t stream;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (const size_t size : kSizes) {
    if (size == 0) continue;
    const Bytes expected = noise(size);
    Pinned in(size), between(size), out(size);
    DeviceArray<unsigned char> first(size), second(size);
    std::memcpy(in.data, expected.data(), size);
    std::memset(between.data, 0, size);
    CUDA(cudaMemcpyAsync(first.get(), in.data, size, cudaMemcpyHostToDevice, stream));
    CUDA(cudaMemcpyAsync(between.data, first.get(), size, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaMemcpyAsync(second.get(), between.data, size, cudaMemcpyDefault, stream));
    CUDA(cudaMemcpyAsync(out.data, second.get(), size, cudaMemcpyDefault, stream));
    CUDA(cudaStreamSynchronize(stream));
    EXPECT(std::memcmp(between.data, expected.data(), size) == 0);
    EXPECT(std::memcmp(out.data, expected.data(), size) == 0);
  }
  CUDA(cudaStreamDestroy(stream));
}

void hostToHost() {
  for (const cudaMemcpyKind kind : {cudaMemcpyDefault, cudaMemcpyHostToHost}) {
    const Bytes source = noise(70001);
    Bytes copy(source.size());
    Pinned between(source.size());
    CUDA(cudaMemcpy(between.data, source.data(), source.size(), kind));
    CUDA(cudaMemcpy(copy.data(), between.data, source.size(), kind));
    EXPECT(copy == source);
  }
}

void memsets() {
  constexpr size_t kPitch = 512, kWidth = 101, kRows = 7;
  DeviceArray<unsigned char> device(100000);
  Bytes expected(device.bytes());
  CUDA(cudaMemset(device.get() + 1, 0x11, 70001));
  std::memset(&expected[1], 0x11, 70001);
  CUDA(cudaMemsetAsync(device.get() + 65536, 0x22, 8192));
  std::memset(&expected[65536], 0x22, 8192);
  CUDA(cudaMemset2D(device.get(), kPitch, 0x33, kWidth, kRows));
  for (size_t row = 0; row < kRows; ++row) std::memset(&expected[row * kPitch], 0x33, kWidth);
  EXPECT(device.read() == expected);
}

struct Box {
  size_t width, height, depth;
};

// Up from inside one host array, across the device, and down into another: each with its own padding, all untouched.
void boxRoundTrip(Box box, bool pinned) {
  const size_t pitches[] = {box.width + 7, box.width + 64, box.width, box.width + 1};
  const size_t heights[] = {box.height + 2, box.height, box.height, box.height + 1};
  const auto bytes = [&](int side) { return pitches[side] * heights[side] * (box.depth + 1); };
  Bytes source = noise(bytes(0)), pageable = noise(bytes(3)), expected = pageable;
  DeviceArray<unsigned char> first(bytes(1)), second(bytes(2));
  Pinned locked(bytes(3));
  unsigned char* back = pinned ? locked.data : pageable.data();
  std::copy(expected.begin(), expected.end(), back);

  unsigned char* bases[] = {source.data(), first.get(), second.get(), back};
  const cudaPos origins[] = {{3, 2, 1}, {9, 0, 0}, {0, 0, 1}, {1, 1, 0}};
  const auto at = [&](int side, size_t y, size_t z) {
    return ((origins[side].z + z) * heights[side] + origins[side].y + y) * pitches[side] + origins[side].x;
  };
  for (int from = 0, to = 1; to < 4; ++from, ++to) {
    cudaMemcpy3DParms copy{};
    copy.srcPtr = {bases[from], pitches[from], box.width, heights[from]};
    copy.srcPos = origins[from];
    copy.dstPtr = {bases[to], pitches[to], box.width, heights[to]};
    copy.dstPos = origins[to];
    copy.extent = {box.width, box.height, box.depth};
    copy.kind = cudaMemcpyDefault;
    if (box.depth > 1) {
      CUDA(pinned ? cudaMemcpy3DAsync(&copy) : cudaMemcpy3D(&copy));
    } else {
      CUDA(cudaMemcpy2DAsync(bases[to] + at(to, 0, 0), pitches[to], bases[from] + at(from, 0, 0), pitches[from],
                             box.width, box.height, copy.kind));
    }
  }
  CUDA(cudaDeviceSynchronize());
  for (size_t z = 0; z < box.depth; ++z) {
    for (size_t y = 0; y < box.height; ++y) std::copy_n(&source[at(0, y, z)], box.width, &expected[at(3, y, z)]);
  }
  EXPECT(std::equal(expected.begin(), expected.end(), back));
}

void rectanglesAndBoxes() {
  for (const Box box : {Box{1, 1, 1}, {13, 5, 1}, {1001, 777, 1}, {300001, 3, 1}, {17, 3, 4}, {515, 300, 3}}) {
    for (const bool pinned : {false, true}) boxRoundTrip(box, pinned);
  }
}

cudaMemoryType typeOf(const void* pointer) {
  cudaPointerAttributes attributes;
  CUDA(cudaPointerGetAttributes(&attributes, pointer));
  return attributes.type;
}

void pointersKnowTheirMemory() {
  DeviceArray<int> device(16);
  Pinned pinned(64);
  const int pageable = 0;
  EXPECT_EQ(typeOf(device.get() + 5), cudaMemoryTypeDevice);
  EXPECT_EQ(typeOf(pinned.data + 5), cudaMemoryTypeHost);
  EXPECT_EQ(typeOf(&pageable), cudaMemoryTypeUnregistered);
}

int main() {
  RUN(statedDirections);
  RUN(inferredDirections);
  RUN(pageableSourceIsFreeOnReturn);
  RUN(pinnedMemoryFollowsStreamOrder);
  RUN(rectanglesAndBoxes);
  RUN(memsets);
  RUN(pointersKnowTheirMemory);
  RUN(hostToHost);
}
