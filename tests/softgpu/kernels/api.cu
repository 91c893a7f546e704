#include <cooperative_groups.h>

#define KERNEL extern "C" __global__ void

// Appends a decimal digit, so that the result shows what ran and in which order.
KERNEL append(int* number, int digit) { *number = *number * 10 + digit; }

KERNEL copyInt(int* to, const int* from) { *to = *from; }

__managed__ int sharedCount = 7;

KERNEL bumpSharedCount() { ++sharedCount; }

KERNEL setCondition(cudaGraphConditionalHandle handle, unsigned value) { cudaGraphSetConditional(handle, value); }

KERNEL countDown(cudaGraphConditionalHandle handle, int* left) { cudaGraphSetConditional(handle, --*left > 0); }

KERNEL readTexture(float* out, cudaTextureObject_t texture, float x, float y) { *out = tex2D<float>(texture, x, y); }

KERNEL readLevel(float* out, cudaTextureObject_t texture, float level) {
  *out = tex2DLod<float>(texture, 0.5F, 0.5F, level);
}

KERNEL fetchTexture(float* out, cudaTextureObject_t texture, int at) { *out = tex1Dfetch<float>(texture, at); }

KERNEL writeSurface(cudaSurfaceObject_t surface, int x, int y, float value) { surf2Dwrite(value, surface, x * 4, y); }

KERNEL countBlocks(int* arrived, int* seen) {
  atomicAdd(arrived, 1);
  cooperative_groups::this_grid().sync();
  seen[blockIdx.x] = *arrived;
}

KERNEL clusterRank(int* ranks) { ranks[blockIdx.x] = cooperative_groups::this_cluster().block_rank(); }

KERNEL allocateOnDevice(void** out, size_t bytes) { *out = malloc(bytes); }

KERNEL freeOnDevice(void** block) { free(*block); }
