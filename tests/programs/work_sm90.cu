// Kernels that need compute capability 9.0.
#include <cuda.h>

#include <cstdint>

using Word = std::uint32_t;

__device__ void syncCluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

__device__ Word sharedAddress(const void* pointer) { return static_cast<Word>(__cvta_generic_to_shared(pointer)); }

extern "C" {

// Each block reads the number of the next block in its cluster from that block's shared memory.
__global__ void readNeighbour(Word* seen) {
  __shared__ Word number;
  number = blockIdx.x;
  syncCluster();
  const Word next = (__clusterRelativeBlockRank() + 1) % __clusterSizeInBlocks();
  seen[blockIdx.x] = *static_cast<Word*>(__cluster_map_shared_rank(&number, next));
  syncCluster();
}

// One thread loads a tile of 8 by 4 words.
__global__ void loadTile(const __grid_constant__ CUtensorMap map, Word* out, int x, int y) {
  __shared__ alignas(128) Word tile[32];
  __shared__ std::uint64_t barrier;
  const Word at = sharedAddress(&barrier);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(at) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 128;" ::"r"(at) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
      :
      : "r"(sharedAddress(tile)), "l"(&map), "r"(x), "r"(y), "r"(at)
      : "memory");
  for (Word done = 0; done == 0;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(at)
                 : "memory");
  }
  for (int i = 0; i < 32; ++i) out[i] = tile[i];
}
}
