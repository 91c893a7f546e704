#include <array>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class Sampling : public SoftDevice {
 protected:
  static constexpr CUfilter_mode kLinear = CU_TR_FILTER_MODE_LINEAR;

  template <typename T>
  static CUarray filled(CUarray array, const std::vector<T>& texels) {
    CUDA_ARRAY3D_DESCRIPTOR shape{};
    EXPECT_OK(cuArray3DGetDescriptor(&shape, array));
    const std::size_t height = std::max<std::size_t>(shape.Height, 1);
    const CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_HOST,
                             .srcHost = texels.data(),
                             .srcPitch = shape.Width * sizeof(T),
                             .srcHeight = height,
                             .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                             .dstArray = array,
                             .WidthInBytes = shape.Width * sizeof(T),
                             .Height = height,
                             .Depth = std::max<std::size_t>(shape.Depth, 1)};
    EXPECT_OK(cuMemcpy3D(&copy));
    return array;
  }

  template <typename T = float>
  static CUDA_RESOURCE_DESC arrayOf(const std::vector<T>& texels, std::array<std::size_t, 3> size, unsigned flags = 0,
                                    CUarray_format format = CU_AD_FORMAT_FLOAT) {
    const CUDA_ARRAY3D_DESCRIPTOR shape{size[0], size[1], size[2], format, 1, flags};
    CUarray array = nullptr;
    EXPECT_OK(cuArray3DCreate(&array, &shape));
    return {CU_RESOURCE_TYPE_ARRAY, {.array = {filled(array, texels)}}};
  }

  static CUtexObject textureOf(const CUDA_RESOURCE_DESC& resource, const CUDA_TEXTURE_DESC& sampling = {}) {
    CUtexObject texture = 0;
    EXPECT_OK(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));
    return texture;
  }

  static CUfunction reader(const char* name) { return functionOf(readImage("textures.ptx").c_str(), name); }

  static float read(const char* name, CUtexObject object, std::array<float, 4> at) {
    const CUdeviceptr out = zeros(1);
    EXPECT_OK(launch(reader(name), {}, object, at, out));
    return download<float>(out, 1)[0];
  }
};

TEST_F(Sampling, BlendsWithEightBitWeights) {
  const CUtexObject texture = textureOf(arrayOf({0, 256, 0, 0}, {4}), {.filterMode = kLinear});
  EXPECT_EQ(read("line", texture, {1.5}), 256);
  EXPECT_EQ(read("line", texture, {0.75}), 64);
  EXPECT_EQ(read("line", texture, {0.6F}), 26);
}

TEST_F(Sampling, BlendsAlongEveryAxis) {
  const std::vector<float> corners{0, 1, 10, 11, 100, 101, 110, 111};
  EXPECT_EQ(read("plane", textureOf(arrayOf(corners, {2, 2}), {.filterMode = kLinear}), {0.75, 1}), 5.25);
  EXPECT_EQ(read("volume", textureOf(arrayOf(corners, {2, 2, 2}), {.filterMode = kLinear}), {0.75, 1, 1.25}), 80.25);
}

TEST_F(Sampling, FollowsTheAddressMode) {
  const CUDA_RESOURCE_DESC line = arrayOf({1, 2, 3, 4}, {4});
  const auto outside = [&](CUaddress_mode mode, unsigned flags, float x) {
    return read("line", textureOf(line, {.addressMode = {mode}, .flags = flags, .borderColor = {9}}), {x});
  };
  EXPECT_EQ(outside(CU_TR_ADDRESS_MODE_WRAP, CU_TRSF_NORMALIZED_COORDINATES, -0.3F), 3);
  EXPECT_EQ(outside(CU_TR_ADDRESS_MODE_MIRROR, CU_TRSF_NORMALIZED_COORDINATES, -0.3F), 2);
  EXPECT_EQ(outside(CU_TR_ADDRESS_MODE_CLAMP, CU_TRSF_NORMALIZED_COORDINATES, 1e30F), 4);
  EXPECT_EQ(outside(CU_TR_ADDRESS_MODE_BORDER, 0, 4), 9);
  EXPECT_EQ(outside(CU_TR_ADDRESS_MODE_WRAP, 0, 5), 4) << "only normalised coordinates wrap";
}

TEST_F(Sampling, PromotesNarrowIntegersUnlessAskedNotTo) {
  const CUDA_RESOURCE_DESC bytes = arrayOf<signed char>({-128, 127}, {2}, 0, CU_AD_FORMAT_SIGNED_INT8);
  EXPECT_EQ(read("line", textureOf(bytes), {0}), -1);
  EXPECT_EQ(read("line", textureOf(bytes), {1}), 1);
  EXPECT_EQ(read("lineOfIntegers", textureOf(bytes, {.flags = CU_TRSF_READ_AS_INTEGER}), {0}), -128);
  const CUDA_RESOURCE_DESC grey = arrayOf<unsigned char>({188}, {1}, 0, CU_AD_FORMAT_UNSIGNED_INT8);
  EXPECT_NEAR(read("line", textureOf(grey, {.flags = CU_TRSF_SRGB}), {0}), 0.503, 0.001);
}

TEST_F(Sampling, GivesZeroOutsideLinearMemory) {
  const CUtexObject texture =
      textureOf({CU_RESOURCE_TYPE_LINEAR, {.linear = {upload<float>({5, 6}), CU_AD_FORMAT_FLOAT, 1, 8}}});
  EXPECT_EQ(read("fetch", texture, {1}), 6);
  EXPECT_EQ(read("fetch", texture, {2}), 0);
  EXPECT_EQ(read("fetch", texture, {-1}), 0);
}

TEST_F(Sampling, PicksLayersAndFaces) {
  const CUtexObject layers = textureOf(arrayOf({1, 2, 3, 4, 5, 6}, {2, 1, 3}, CUDA_ARRAY3D_LAYERED));
  EXPECT_EQ(read("layer", layers, {1, 0, 0, 1}), 4);
  EXPECT_EQ(read("layer", layers, {0, 0, 0, 7}), 5);

  std::vector<float> faces(24);
  for (std::size_t at = 0; at < faces.size(); ++at) faces[at] = static_cast<float>(at);
  const CUtexObject cube =
      textureOf(arrayOf(faces, {2, 2, 6}, CUDA_ARRAY3D_CUBEMAP), {.flags = CU_TRSF_NORMALIZED_COORDINATES});
  EXPECT_EQ(read("cube", cube, {2, 1, -1}), 1);
  EXPECT_EQ(read("cube", cube, {-1, -2, -1}), 3 * 4 + 2);
  EXPECT_EQ(read("cube", cube, {-1, -1, -2}), 5 * 4 + 3);
}

TEST_F(Sampling, BlendsTheLevelsOfAMipmap) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{4, 0, 0, CU_AD_FORMAT_FLOAT, 1};
  CUmipmappedArray mipmap = nullptr;
  ASSERT_OK(cuMipmappedArrayCreate(&mipmap, &shape, 3));
  for (unsigned index = 0; index < 3; ++index) {
    CUarray level = nullptr;
    ASSERT_OK(cuMipmappedArrayGetLevel(&level, mipmap, index));
    filled(level, std::vector(4, 8.0F * static_cast<float>(index)));
  }
  const CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {mipmap}}};
  CUDA_TEXTURE_DESC sampling{.flags = CU_TRSF_NORMALIZED_COORDINATES, .maxMipmapLevelClamp = 1.5};
  EXPECT_EQ(read("level", textureOf(resource, sampling), {0, 0, 0, 0.75}), 8);
  sampling.mipmapFilterMode = kLinear;
  EXPECT_EQ(read("level", textureOf(resource, sampling), {0, 0, 0, 0.75}), 6);
  EXPECT_EQ(read("level", textureOf(resource, sampling), {0, 0, 0, 9}), 12);
  EXPECT_EQ(read("gradient", textureOf(resource, sampling), {0, 0, 0, 0.5}), 8);
}

TEST_F(Sampling, GathersAndMeasures) {
  const CUtexObject texture = textureOf(arrayOf({1, 2, 3, 4, 5, 6}, {3, 2}, CUDA_ARRAY3D_TEXTURE_GATHER));
  EXPECT_EQ(read("gather", texture, {2.25, 0.75}), 5632);
  EXPECT_EQ(read("measure", texture, {}), 32);
}

TEST_F(Sampling, FaultsOnAnUnknownHandle) {
  testing::internal::CaptureStderr();
  EXPECT_OK(launch(reader("line"), {}, CUtexObject{0x777}, std::array<float, 4>{}, zeros(1)));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), "0x777 is not a texture");
}

TEST_F(Sampling, SurfacesCountBytesAndMindTheirBounds) {
  const CUDA_RESOURCE_DESC resource = arrayOf({1, 2, 3, 4}, {2, 2}, CUDA_ARRAY3D_SURFACE_LDST);
  CUsurfObject surface = 0;
  ASSERT_OK(cuSurfObjectCreate(&surface, &resource));
  ASSERT_OK(launch(reader("paint"), {}, surface, 0, 1, std::array{7.0F, 8.0F}));
  EXPECT_EQ(read("surfaceOrZero", surface, {4, 1}), 8);
  EXPECT_EQ(read("surfaceOrZero", surface, {8, 1}), 0);
  EXPECT_EQ(read("surfaceClamped", surface, {8, -3}), 2);

  testing::internal::CaptureStderr();
  EXPECT_OK(launch(reader("paint"), {}, surface, 0, 2, std::array{7.0F, 8.0F}));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), "out-of-bounds access to a surface");
}

}  // namespace
}  // namespace fargpu::soft
