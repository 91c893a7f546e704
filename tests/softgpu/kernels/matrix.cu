#include <cuda_bf16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void

using namespace nvcuda;

// Every kernel computes c = a * b + c in one warp, from matrices of floats that are stored by rows.

template <typename T>
__device__ void stage(const float* from, T* to, int rows, int columns, bool byColumns) {
  for (int at = threadIdx.x; at < rows * columns; at += 32) {
    to[byColumns ? at % columns * rows + at / columns : at] = static_cast<T>(from[at]);
  }
  __syncwarp();
}

template <int kM, int kN, int kK, typename Factor, typename Stored, typename Sum, typename Layout>
__device__ void multiplyFragments(const float* a, const float* b, float* c) {
  constexpr bool kByColumns = std::is_same_v<Layout, wmma::col_major>;
  __shared__ __align__(32) Stored left[kM * kK], right[kK * kN];
  __shared__ __align__(32) Sum sum[kM * kN];
  stage(a, left, kM, kK, kByColumns);
  stage(b, right, kK, kN, kByColumns);
  stage(c, sum, kM, kN, kByColumns);
  wmma::fragment<wmma::matrix_a, kM, kN, kK, Factor, Layout> first;
  wmma::fragment<wmma::matrix_b, kM, kN, kK, Factor, Layout> second;
  wmma::fragment<wmma::accumulator, kM, kN, kK, Sum> total;
  wmma::load_matrix_sync(first, left, kByColumns ? kM : kK);
  wmma::load_matrix_sync(second, right, kByColumns ? kK : kN);
  wmma::load_matrix_sync(total, sum, kByColumns ? kM : kN, kByColumns ? wmma::mem_col_major : wmma::mem_row_major);
  wmma::mma_sync(total, first, second, total);
  wmma::store_matrix_sync(sum, total, kN, wmma::mem_row_major);
  __syncwarp();
  for (int at = threadIdx.x; at < kM * kN; at += 32) c[at] = static_cast<float>(sum[at]);
}

#define FRAGMENTS(name, ...) \
  KERNEL name(const float* a, const float* b, float* c) { multiplyFragments<__VA_ARGS__>(a, b, c); }

FRAGMENTS(halves, 16, 16, 16, half, half, float, wmma::row_major)
FRAGMENTS(tallHalves, 32, 8, 16, half, half, half, wmma::col_major)
FRAGMENTS(brainHalves, 8, 32, 16, nv_bfloat16, nv_bfloat16, float, wmma::row_major)
FRAGMENTS(tensorFloats, 16, 16, 8, wmma::precision::tf32, float, float, wmma::col_major)
FRAGMENTS(doubles, 8, 8, 4, double, double, double, wmma::row_major)
FRAGMENTS(bytes, 16, 16, 16, signed char, signed char, int, wmma::col_major)

// m16n8k16, with the layouts that PTX documents for ldmatrix, mma and stmatrix.
KERNEL tiles(const float* a, const float* b, float* c) {
  __shared__ __align__(16) half left[16 * 16], right[16 * 8], sum[16 * 8];
  stage(a, left, 16, 16, false);
  stage(b, right, 16, 8, false);
  stage(c, sum, 16, 8, false);
  const int line = threadIdx.x % 16;
  asm volatile(
      "{ .reg .b32 a<4>, b<2>, c<2>;"
      "ldmatrix.sync.aligned.m8n8.x4.b16 {a0, a1, a2, a3}, [%0];"
      "ldmatrix.sync.aligned.m8n8.x2.trans.b16 {b0, b1}, [%1];"
      "ldmatrix.sync.aligned.m8n8.x2.b16 {c0, c1}, [%2];"
      "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {c0, c1}, {a0, a1, a2, a3}, {b0, b1}, {c0, c1};"
      "stmatrix.sync.aligned.m8n8.x2.b16 [%2], {c0, c1}; }" ::"l"(&left[line * 16 + threadIdx.x / 16 * 8]),
      "l"(&right[line * 8]), "l"(&sum[line * 8])
      : "memory");
  __syncwarp();
  for (int at = threadIdx.x; at < 16 * 8; at += 32) c[at] = static_cast<float>(sum[at]);
}
