// Arrays, the copies to and from them, and textures and surfaces.
#include <bit>

#include "work.h"

namespace {

constexpr std::size_t kWidth = 16, kHeight = 8, kDepth = 4, kRow = kWidth * sizeof(Word);

CUarray newArray(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  CUarray array = nullptr;
  CU(cuArray3DCreate, &array, &shape);
  return array;
}

CUDA_MEMCPY3D wholeOf(CUarray array) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  CU(cuArray3DGetDescriptor, &shape, array);
  CUDA_MEMCPY3D copy{.WidthInBytes = shape.Width * sizeof(Word),
                     .Height = std::max<std::size_t>(shape.Height, 1),
                     .Depth = std::max<std::size_t>(shape.Depth, 1)};
  copy.srcPitch = copy.dstPitch = copy.WidthInBytes;
  copy.srcHeight = copy.dstHeight = copy.Height;
  return copy;
}

CUarray filled(CUarray array, const Words& words) {
  CUDA_MEMCPY3D copy = wholeOf(array);
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.srcHost = words.data();
  copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.dstArray = array;
  CU(cuMemcpy3D, &copy);
  return array;
}

Words wordsOf(CUarray array) {
  CUDA_MEMCPY3D copy = wholeOf(array);
  Words words(copy.WidthInBytes / sizeof(Word) * copy.Height * copy.Depth);
  copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.srcArray = array;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstHost = words.data();
  CU(cuMemcpy3D, &copy);
  return words;
}

void descriptors() {
  const CUDA_ARRAY_DESCRIPTOR shape{kWidth, kHeight, CU_AD_FORMAT_SIGNED_INT16, 4};
  CUDA_ARRAY_DESCRIPTOR got{}, bad = shape;
  CUarray array = nullptr;
  CU(cuArrayCreate, &array, &shape);
  CU(cuArrayGetDescriptor, &got, array);
  EXPECT(got.Width == kWidth && got.Height == kHeight && got.Format == shape.Format && got.NumChannels == 4);
  CU(cuArrayDestroy, array);
  bad.NumChannels = 5;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuArrayCreate, &array, &bad);
}

void oneDimensionalCopies() {
  for (const std::size_t count : {std::size_t{8}, std::size_t{16'000}}) {
    const CUDA_ARRAY3D_DESCRIPTOR shape{count, 0, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1};
    const std::size_t bytes = count * sizeof(Word), half = bytes / 2;
    CUarray first = newArray(shape), second = newArray(shape);
    const CUdeviceptr linear = onDevice(Words(count));
    Words words = series(count, 1), back(count);
    CU(cuMemcpyHtoA, first, 0, words.data(), bytes);
    CU(cuMemcpyAtoA, second, half, first, 0, half);
    CU(cuMemcpyAtoD, linear, first, half, half);
    CU(cuMemcpyDtoA, second, 0, linear, half);
    CU(cuMemcpyAtoH, back.data(), second, 0, bytes);
    std::rotate(words.begin(), words.begin() + std::ssize(words) / 2, words.end());
    EXPECT_SAME(back, words);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyHtoA, first, sizeof(Word), words.data(), bytes);

    const std::span buffer = pinned(Words(count));
    CUstream stream = newStream();
    linger(stream);
    CU(cuMemcpyAtoHAsync, buffer.data(), second, 0, bytes, stream);
    CU(cuMemcpyHtoAAsync, first, 0, buffer.data(), bytes, stream);
    CU(cuStreamSynchronize, stream);
    EXPECT_SAME(wordsOf(first), words);
  }
}

void boxesBetweenArrays() {
  const CUDA_ARRAY3D_DESCRIPTOR shape{kWidth, kHeight, kDepth, CU_AD_FORMAT_UNSIGNED_INT32, 1};
  const Words source = series(kWidth * kHeight * kDepth, 1);
  Words expected = series(source.size(), 2);
  const CUDA_MEMCPY3D copy{.srcXInBytes = 4,
                           .srcY = 2,
                           .srcZ = 1,
                           .srcMemoryType = CU_MEMORYTYPE_ARRAY,
                           .srcArray = filled(newArray(shape), source),
                           .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                           .dstArray = filled(newArray(shape), expected),
                           .WidthInBytes = 5 * sizeof(Word),
                           .Height = 3,
                           .Depth = 2};
  CU(cuMemcpy3DAsync, &copy, nullptr);
  for (std::size_t z = 0; z < copy.Depth; ++z) {
    for (std::size_t y = 0; y < copy.Height; ++y) {
      std::copy_n(&source[((z + 1) * kHeight + y + 2) * kWidth + 1], 5, &expected[(z * kHeight + y) * kWidth]);
    }
  }
  EXPECT_SAME(wordsOf(copy.dstArray), expected);
}

// Each texel holds `first` plus its own index.
Words numbered(std::size_t count, std::size_t first = 0) {
  Words words;
  for (std::size_t i = 0; i < count; ++i) words.push_back(std::bit_cast<Word>(static_cast<float>(first + i)));
  return words;
}

CUDA_RESOURCE_DESC resourceOf(CUarray array) { return {CU_RESOURCE_TYPE_ARRAY, {.array = {array}}}; }

CUDA_RESOURCE_DESC numberedArray(std::size_t depth = 0, unsigned flags = 0) {
  return resourceOf(filled(newArray({kWidth, kHeight, depth, CU_AD_FORMAT_FLOAT, 1, flags}),
                           numbered(kWidth * kHeight * std::max<std::size_t>(depth, 1))));
}

constexpr CUDA_TEXTURE_DESC addressed(CUaddress_mode mode, unsigned flags = 0) {
  return {.addressMode = {mode, mode, mode}, .flags = flags};
}

float sample(const char* how, const CUDA_RESOURCE_DESC& resource, const CUDA_TEXTURE_DESC& texture, float x,
             float y = 0, float z = 0) {
  static const CUdeviceptr out = onDevice({0});
  CUtexObject object = 0;
  CU(cuTexObjectCreate, &object, &resource, &texture, nullptr);
  launch(how, 1, nullptr, object, out, x, y, z);
  const Word result = wordAt(out);
  CU(cuTexObjectDestroy, object);
  return std::bit_cast<float>(result);
}

constexpr CUDA_TEXTURE_DESC kClamped = addressed(CU_TR_ADDRESS_MODE_CLAMP);

void addressingAndFiltering() {
  const CUDA_RESOURCE_DESC array = numberedArray();
  EXPECT(sample("sample2D", array, kClamped, 3.5, 2.5) == 35);
  EXPECT(sample("sample2D", array, kClamped, 99, -4) == 15);
  EXPECT(sample("sample2D", array, addressed(CU_TR_ADDRESS_MODE_BORDER), 99, 2) == 0);
  EXPECT(sample("sample2D", array, addressed(CU_TR_ADDRESS_MODE_WRAP, CU_TRSF_NORMALIZED_COORDINATES), 1.1F, 0.2F) ==
         17);
  CUDA_TEXTURE_DESC blended = kClamped;
  blended.filterMode = CU_TR_FILTER_MODE_LINEAR;
  EXPECT(sample("sample2D", array, blended, 1, 1) == (0 + 1 + 16 + 17) / 4.0F);
}

void volumesAndLayers() {
  EXPECT(sample("sample3D", numberedArray(kDepth), kClamped, 1.5, 2.5, 3.5) == 3 * 128 + 33);
  EXPECT(sample("sampleLayer", numberedArray(kDepth, CUDA_ARRAY3D_LAYERED), kClamped, 1.5, 2.5, 2) == 2 * 128 + 33);
}

void texturesOfLinearMemory() {
  const CUdeviceptr data = onDevice(numbered(1024));
  const CUDA_RESOURCE_DESC line{CU_RESOURCE_TYPE_LINEAR, {.linear = {data, CU_AD_FORMAT_FLOAT, 1, 4096}}};
  const CUDA_RESOURCE_DESC rows{CU_RESOURCE_TYPE_PITCH2D, {.pitch2D = {data, CU_AD_FORMAT_FLOAT, 1, kWidth, 4, 512}}};
  EXPECT(sample("fetch", line, kClamped, 700) == 700);
  EXPECT(sample("sample2D", rows, kClamped, 3.5, 2.5) == 2 * 128 + 3);
}

void mipmaps() {
  const CUDA_ARRAY3D_DESCRIPTOR shape{kWidth, kHeight, 0, CU_AD_FORMAT_FLOAT, 1};
  CUmipmappedArray levels = nullptr;
  CUarray level = nullptr;
  CU(cuMipmappedArrayCreate, &levels, &shape, 3);
  for (std::size_t i = 0; i < 3; ++i) {
    CU(cuMipmappedArrayGetLevel, &level, levels, i);
    EXPECT_EQ(wholeOf(level).WidthInBytes, kRow >> i);
    filled(level, numbered(kWidth * kHeight >> 2 * i, 1000 * i));
  }
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMipmappedArrayGetLevel, &level, levels, 3);
  CUDA_TEXTURE_DESC texture = addressed(CU_TR_ADDRESS_MODE_CLAMP, CU_TRSF_NORMALIZED_COORDINATES);
  texture.maxMipmapLevelClamp = 2;
  const CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {levels}}};
  EXPECT(sample("sampleLevel", resource, texture, 0.3F, 0.7F, 2) == 2005);
  CU(cuMipmappedArrayDestroy, levels);
}

void texturesDescribeThemselves() {
  const CUDA_RESOURCE_DESC resource = numberedArray();
  const CUDA_TEXTURE_DESC texture = addressed(CU_TR_ADDRESS_MODE_MIRROR, CU_TRSF_NORMALIZED_COORDINATES);
  CUDA_RESOURCE_DESC gotResource{};
  CUDA_TEXTURE_DESC gotTexture{};
  CUtexObject object = 0;
  CU(cuTexObjectCreate, &object, &resource, &texture, nullptr);
  CU(cuTexObjectGetResourceDesc, &gotResource, object);
  CU(cuTexObjectGetTextureDesc, &gotTexture, object);
  EXPECT(gotResource.resType == CU_RESOURCE_TYPE_ARRAY && gotResource.res.array.hArray == resource.res.array.hArray);
  EXPECT(gotTexture.addressMode[1] == CU_TR_ADDRESS_MODE_MIRROR && gotTexture.flags == texture.flags);
}

void surfaces() {
  const Words words = series(kWidth * kHeight, 1);
  CUarray array =
      filled(newArray({kWidth, kHeight, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, CUDA_ARRAY3D_SURFACE_LDST}), words);
  CUDA_RESOURCE_DESC resource = resourceOf(array), got{};
  CUsurfObject surface = 0;
  Word value = 2;
  CU(cuSurfObjectCreate, &surface, &resource);
  CU(cuSurfObjectGetResourceDesc, &got, surface);
  EXPECT(got.res.array.hArray == array);
  std::array<void*, 2> arguments = {&surface, &value};
  CU(cuLaunchKernel, kernel("foldSurface"), kHeight, 1, 1, kWidth, 1, 1, 0, nullptr, arguments.data(), nullptr);

  Words back(words.size());
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                           .srcArray = array,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = back.data(),
                           .dstPitch = kRow,
                           .WidthInBytes = kRow,
                           .Height = kHeight};
  CU(cuMemcpy2D, &copy);
  EXPECT_SAME(back, folded(words, value));
  CU(cuSurfObjectDestroy, surface);
  CU(cuArrayDestroy, array);
}

}  // namespace

int main() {
  start();
  RUN(descriptors);
  RUN(oneDimensionalCopies);
  RUN(boxesBetweenArrays);
  RUN(addressingAndFiltering);
  RUN(volumesAndLayers);
  RUN(texturesOfLinearMemory);
  RUN(mipmaps);
  RUN(texturesDescribeThemselves);
  RUN(surfaces);
}
