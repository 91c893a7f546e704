#include "tests/support/expect.h"
#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

struct Box {
  const char* name;
  std::size_t width, height, depth;
};

// A box lies inside an array that is larger by a margin on every side.
class Boxes : public ShimTest, public testing::WithParamInterface<Box> {
 protected:
  static constexpr std::size_t kFromMargin = 1, kToMargin = 2;

  static std::size_t pitch(std::size_t margin) { return GetParam().width + 2 * margin; }
  static std::size_t height(std::size_t margin) { return GetParam().height + 2 * margin; }
  static std::size_t rowAt(std::size_t margin, std::size_t y, std::size_t z) {
    return margin + pitch(margin) * (margin + y + height(margin) * (margin + z));
  }
  static Data array(std::size_t margin) { return pattern(rowAt(margin, 0, GetParam().depth + margin), margin); }

  Boxes() {
    for (std::size_t z = 0; z < GetParam().depth; ++z) {
      for (std::size_t y = 0; y < GetParam().height; ++y) {
        std::memcpy(&expected_[rowAt(kToMargin, y, z)], &from_[rowAt(kFromMargin, y, z)], GetParam().width);
      }
    }
  }

  static CUdeviceptr addressOf(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

  static void copy(CUdeviceptr to, CUdeviceptr from) {
    CUDA_MEMCPY3D box{.WidthInBytes = GetParam().width, .Height = GetParam().height, .Depth = GetParam().depth};
    box.srcMemoryType = box.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    box.srcXInBytes = box.srcY = box.srcZ = kFromMargin;
    box.dstXInBytes = box.dstY = box.dstZ = kToMargin;
    std::tie(box.srcDevice, box.srcPitch, box.srcHeight) = std::tuple(from, pitch(kFromMargin), height(kFromMargin));
    std::tie(box.dstDevice, box.dstPitch, box.dstHeight) = std::tuple(to, pitch(kToMargin), height(kToMargin));
    MUST(cuMemcpy3DAsync(&box, nullptr));
  }

  const Data from_ = array(kFromMargin), to_ = array(kToMargin);
  Data expected_ = to_;
};

TEST_P(Boxes, AreUploadedAndCopiedOnTheDeviceWithNothingAroundThemTouched) {
  for (const CUdeviceptr from : {addressOf(from_.data()), onDevice(from_)}) {
    const CUdeviceptr to = onDevice(to_);
    copy(to, from);
    EXPECT_SAME(download(to, to_.size()), expected_);
  }
}

TEST_P(Boxes, AreDownloadedWithNothingAroundThemTouched) {
  const CUdeviceptr from = onDevice(from_);
  Data pageable = to_;
  copy(addressOf(pageable.data()), from);
  EXPECT_SAME(pageable, expected_);

  const auto pinned = pin(to_.size());
  std::memcpy(pinned.data(), to_.data(), to_.size());
  copy(addressOf(pinned.data()), from);
  MUST(cuStreamSynchronize(nullptr));
  EXPECT_SAME(pinned, expected_);
}

INSTANTIATE_TEST_SUITE_P(Shaped, Boxes,
                         testing::Values(Box{"Small", 7, 5, 3}, Box{"RowsAcrossChunks", 1001, 600, 2},
                                         Box{"RowsWiderThanAChunk", 300'001, 3, 1}),
                         kByName);

}  // namespace
}  // namespace fargpu::test
