#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>

#include <cuda/barrier>
#include <cuda/ptx>

#define KERNEL extern "C" __global__ void

namespace cg = cooperative_groups;
using BlockBarrier = cuda::barrier<cuda::thread_scope_block>;

KERNEL rotateAcrossGrid(int* values, int turns) {
  const cg::grid_group grid = cg::this_grid();
  for (int turn = 0; turn < turns; ++turn) {
    const int next = values[(grid.thread_rank() + 1) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
    grid.sync();
  }
}

KERNEL waitForLastBlock(volatile int* values) {
  if (blockIdx.x + 1 == gridDim.x) values[blockIdx.x] = 1;
  while (values[gridDim.x - 1] == 0) {
  }
  values[blockIdx.x] = 1;
}

KERNEL sumOverLargeTiles(int* out) {
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[tile.meta_group_rank()] = cg::reduce(tile, static_cast<int>(threadIdx.x), cg::plus<int>());
}

// Each block learns the index of the next one in its cluster, and all add theirs up in the first.
KERNEL __cluster_dims__(3) talkWithinCluster(int* out) {
  __shared__ int index, total;
  const cg::cluster_group cluster = cg::this_cluster();
  index = blockIdx.x;
  total = 0;
  cluster.sync();
  const int* next = cluster.map_shared_rank(&index, (cluster.block_rank() + 1) % cluster.num_blocks());
  if (threadIdx.x == 0) atomicAdd(cluster.map_shared_rank(&total, 0), blockIdx.x);
  const int seen =
      1000 * cg::this_grid().cluster_rank() + 100 * *next + (cluster.query_shared_rank(next) == 0 ? 50 : 0);
  cluster.sync();
  out[blockIdx.x] = seen + total;
}

// With 16-byte alignment this is a bulk copy, and otherwise many small ones.
template <int kAlignment>
__device__ void reverseThroughShared(int* values) {
  __shared__ __align__(16) int staged[96];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ BlockBarrier barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), staged, values, cuda::aligned_size_t<kAlignment>(sizeof staged), barrier);
  barrier.arrive_and_wait();
  values[threadIdx.x] = staged[95 - threadIdx.x];
}

KERNEL reverseInBulk(int* values) { reverseThroughShared<16>(values); }
KERNEL reverseInPieces(int* values) { reverseThroughShared<4>(values); }

// Loads a box of 8 by 8 ints, shows it as it lies in shared memory, and stores it at the tensor's origin.
KERNEL moveBox(const __grid_constant__ CUtensorMap map, int x, int y, int* out) {
  __shared__ __align__(1024) int box[64];
  __shared__ std::uint64_t barrier;
  cuda::ptx::mbarrier_init(&barrier, 1);
  const std::int32_t corner[] = {x, y}, origin[] = {0, 0};
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, box, &map, corner, &barrier);
  cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta, cuda::ptx::space_shared, &barrier,
                                       sizeof box);
  while (!cuda::ptx::mbarrier_try_wait_parity(&barrier, 0)) {
  }
  for (int at = 0; at < 64; ++at) out[at] = box[at];
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, &map, origin, box);
  cuda::ptx::cp_async_bulk_commit_group();
  cuda::ptx::cp_async_bulk_wait_group(cuda::ptx::n32_t<0>());
}

// Each launch appends its digit to a number.
KERNEL append(int* number, int digit) {
  *number = *number * 10 + digit;
  if (digit == 2) append<<<1, 1>>>(number, 3);
  if (digit != 1) return;
  append<<<1, 1, 0, cudaStreamTailLaunch>>>(number, 5);
  append<<<1, 1>>>(number, 2);
  append<<<1, 1>>>(number, 4);
  cudaMemcpyAsync(number + 1, number, sizeof(int), cudaMemcpyDeviceToDevice);
  append<<<1, 2000>>>(number, 9);
  number[2] = cudaGetLastError();
  number[3] = cudaGetLastError();
}
