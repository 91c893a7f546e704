#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class Matrices : public SoftDevice {
 protected:
  // Small whole numbers, whose products and sums are exact in every format.
  static std::vector<float> pattern(std::size_t count, std::size_t seed) {
    std::vector<float> values(count);
    for (std::size_t at = 0; at < count; ++at) values[at] = static_cast<float>((at * at + seed * at) % 101 % 11) - 5;
    return values;
  }

  static void expectProduct(const char* name, std::size_t m, std::size_t n, std::size_t k) {
    const std::vector<float> a = pattern(m * k, 3);
    const std::vector<float> b = pattern(k * n, 7);
    std::vector<float> c = pattern(m * n, 13);
    const CUdeviceptr result = upload(c);
    ASSERT_OK(launch(functionOf(readImage("matrix.ptx").c_str(), name), {.threads = 32}, upload(a), upload(b), result));
    for (std::size_t at = 0; at < c.size(); ++at) {
      for (std::size_t step = 0; step < k; ++step) c[at] += a[at / n * k + step] * b[step * n + at % n];
    }
    EXPECT_EQ(download<float>(result, c.size()), c) << name;
  }
};

TEST_F(Matrices, MultiplyAsFragmentsOfEachTypeAndShape) {
  expectProduct("halves", 16, 16, 16);
  expectProduct("tallHalves", 32, 8, 16);
  expectProduct("brainHalves", 8, 32, 16);
  expectProduct("tensorFloats", 16, 16, 8);
  expectProduct("doubles", 8, 8, 4);
  expectProduct("bytes", 16, 16, 16);
}

TEST_F(Matrices, MultiplyAsTilesInTheDocumentedLayout) { expectProduct("tiles", 16, 8, 16); }

}  // namespace
}  // namespace fargpu::soft
