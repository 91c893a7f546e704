#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class Arrays : public SoftDevice {
 protected:
  static void fill(CUarray array, const std::vector<float>& values, size_t width) {
    const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_HOST,
                             .srcHost = values.data(),
                             .srcPitch = 4 * width,
                             .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                             .dstArray = array,
                             .WidthInBytes = 4 * width,
                             .Height = values.size() / width};
    EXPECT_OK(cuMemcpy2D(&copy));
  }
  static CUarray square(const std::vector<float>& values) {
    const CUDA_ARRAY3D_DESCRIPTOR descriptor{2, 2, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST};
    CUarray array = nullptr;
    EXPECT_OK(cuArray3DCreate(&array, &descriptor));
    fill(array, values, 2);
    return array;
  }
  static CUDA_RESOURCE_DESC resourceOf(CUarray array) { return {CU_RESOURCE_TYPE_ARRAY, {.array = {array}}}; }
  static CUtexObject texture(const CUDA_RESOURCE_DESC& resource, const CUDA_TEXTURE_DESC& sampling = {},
                             const CUDA_RESOURCE_VIEW_DESC* view = nullptr) {
    CUtexObject object = 0;
    EXPECT_OK(cuTexObjectCreate(&object, &resource, &sampling, view));
    return object;
  }
  template <typename... Arguments>
  static float sample(const char* name, Arguments... arguments) {
    const CUdeviceptr out = zeros(1);
    EXPECT_OK(launch(apiKernel(name), {}, out, arguments...));
    return download<float>(out, 1)[0];
  }
};

TEST_F(Arrays, HaveOnlyTheDocumentedShapes) {
  const auto create = [](const CUDA_ARRAY3D_DESCRIPTOR& descriptor) {
    CUarray array = nullptr;
    return cuArray3DCreate(&array, &descriptor);
  };
  EXPECT_OK(create({4, 0, 3, CU_AD_FORMAT_HALF, 2, CUDA_ARRAY3D_LAYERED}));
  EXPECT_OK(create({4, 4, 12, CU_AD_FORMAT_HALF, 2, CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP}));
  EXPECT_EQ(create({4, 4, 12, CU_AD_FORMAT_HALF, 2, CUDA_ARRAY3D_CUBEMAP}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(create({4, 0, 3, CU_AD_FORMAT_HALF, 2}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(create({4, 0, 0, CU_AD_FORMAT_HALF, 3}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(create({16384, 16384, 16384, CU_AD_FORMAT_FLOAT, 4}), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Arrays, AreCopiedWithinTheirBounds) {
  const size_t before = availableBytes();
  CUarray array = square({1, 2, 3, 4});
  EXPECT_LT(availableBytes(), before);
  float values[2] = {};
  CUstream stream = newStream();
  CUDA_MEMCPY3D_BATCH_OP column{.src = {CU_MEMCPY_OPERAND_TYPE_ARRAY, {.array = {array, {1, 0, 0}}}},
                                .dst = {CU_MEMCPY_OPERAND_TYPE_POINTER, {.ptr = {addressOf(values)}}},
                                .extent = {1, 2, 1},
                                .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  ASSERT_OK(cuMemcpy3DBatchAsync(1, &column, 0, stream));
  ASSERT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(std::pair(values[0], values[1]), std::pair(2.0F, 4.0F));
  EXPECT_EQ(cuMemcpyAtoH(values, array, 4, 8), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuArrayDestroy(array));
  EXPECT_EQ(availableBytes(), before);
  EXPECT_EQ(cuMemcpyAtoH(values, array, 0, 4), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Arrays, AreWrittenThroughASurfaceAndFilteredByATexture) {
  const CUDA_RESOURCE_DESC resource = resourceOf(square({1, 2, 3, 4}));
  CUsurfObject surface = 0;
  ASSERT_OK(cuSurfObjectCreate(&surface, &resource));
  CUstream stream = newStream(CU_STREAM_DEFAULT);
  volatile int* gate = hold(stream);
  EXPECT_OK(launch(apiKernel("writeSurface"), {.stream = stream}, surface, 1, 1, 10.0F));
  EXPECT_OK(cuSurfObjectDestroy(surface)) << "the kernel that is queued may still use it";
  *gate = 1;
  const CUtexObject object = texture(resource, {.filterMode = CU_TR_FILTER_MODE_LINEAR});
  EXPECT_EQ(sample("readTexture", object, 1.0F, 1.0F), 4.0F);
  CUDA_TEXTURE_DESC sampling{};
  ASSERT_OK(cuTexObjectGetTextureDesc(&sampling, object));
  EXPECT_EQ(sampling.filterMode, CU_TR_FILTER_MODE_LINEAR);
  EXPECT_OK(cuTexObjectDestroy(object));
  EXPECT_EQ(cuTexObjectDestroy(object), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Arrays, FormMipmapsThatAViewNarrows) {
  const CUDA_ARRAY3D_DESCRIPTOR descriptor{2, 2, 0, CU_AD_FORMAT_FLOAT, 1};
  CUmipmappedArray mipmap = nullptr;
  ASSERT_OK(cuMipmappedArrayCreate(&mipmap, &descriptor, 9));
  CUarray level = nullptr;
  EXPECT_EQ(cuMipmappedArrayGetLevel(&level, mipmap, 2), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMipmappedArrayGetLevel(&level, mipmap, 1));
  fill(level, {8}, 1);
  const CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {mipmap}}};
  const CUDA_TEXTURE_DESC sampling{.flags = CU_TRSF_NORMALIZED_COORDINATES, .maxMipmapLevelClamp = 1};
  EXPECT_EQ(sample("readLevel", texture(resource, sampling), 0.0F), 0.0F);
  EXPECT_EQ(sample("readLevel", texture(resource, sampling), 1.0F), 8.0F);
  const CUDA_RESOURCE_VIEW_DESC view{CU_RES_VIEW_FORMAT_NONE, 2, 2, 0, 1, 1};
  EXPECT_EQ(sample("readLevel", texture(resource, sampling, &view), 0.0F), 8.0F);
  ASSERT_OK(cuMipmappedArrayDestroy(mipmap));
  EXPECT_EQ(cuArrayDestroy(level), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Arrays, AreNotNeededForATextureOverLinearMemory) {
  CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_LINEAR, {.linear = {upload<float>({5, 6}), CU_AD_FORMAT_FLOAT, 1, 8}}};
  EXPECT_EQ(sample("fetchTexture", texture(resource), 1), 6.0F);
  resource.res.linear.sizeInBytes = 12;  // More than was allocated, as in NVIDIA's convolutionFFT2D.
  EXPECT_EQ(sample("fetchTexture", texture(resource), 1), 6.0F);
  EXPECT_EQ(sample("fetchTexture", texture(resource), 2), 0.0F);
  resource.res.linear.devPtr = 0;
  CUtexObject object = 0;
  const CUDA_TEXTURE_DESC sampling{};
  EXPECT_EQ(cuTexObjectCreate(&object, &resource, &sampling, nullptr), CUDA_ERROR_INVALID_VALUE);
}

using TensorMaps = SoftDevice;

TEST_F(TensorMaps, AreCheckedAsDocumented) {
  CUtensorMap map{};
  const auto encode = [&](CUdeviceptr address, cuuint64_t stride, cuuint32_t width, CUtensorMapSwizzle swizzle) {
    const cuuint64_t sizes[] = {64, 64};
    const cuuint32_t box[] = {width, 8};
    const cuuint32_t steps[] = {1, 1};
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, reinterpret_cast<void*>(address), sizes,
                                  &stride, box, steps, {}, swizzle, {}, {});
  };
  const CUdeviceptr tensor = zeros(64 * 64);
  EXPECT_EQ(cuTensorMapReplaceAddress(&map, reinterpret_cast<void*>(tensor)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(encode(tensor + 8, 256, 16, {}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(encode(tensor, 260, 16, {}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(encode(tensor, 256, 3, {}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(encode(tensor, 256, 16, CU_TENSOR_MAP_SWIZZLE_32B), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(encode(tensor, 256, 16, CU_TENSOR_MAP_SWIZZLE_64B));
  EXPECT_OK(cuTensorMapReplaceAddress(&map, reinterpret_cast<void*>(tensor + 16)));
}

}  // namespace
}  // namespace fargpu::soft
