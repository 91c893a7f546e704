// The kernels behind work.h.
#include <cstdint>

using Word = std::uint32_t;

extern "C" {

// The result of a series of folds depends on their order.
__global__ void fold(Word* words, Word count, Word value) {
  for (Word i = threadIdx.x; i < count; i += blockDim.x) words[i] = words[i] * 31 + value;
}

__global__ void copyWords(Word* to, const Word* from, Word count) {
  for (Word i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}

__global__ void storeBytes(std::uint8_t* bytes, Word stride, Word count, Word value) {
  for (Word i = threadIdx.x; i < count; i += blockDim.x) bytes[i * stride] = value;
}

__global__ void foldThrough(void** start, Word hops, Word value) {
  for (Word i = 0; i < hops; ++i) start = static_cast<void**>(*start);
  Word* word = reinterpret_cast<Word*>(start);
  *word = *word * 31 + value;
}

__global__ void linger(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) __nanosleep(100000);
}

__global__ void awaitWord(const volatile Word* flag, Word value) {
  while (*flag != value) __nanosleep(100000);
  __threadfence_system();
}

// The words are: the CPU's turn, the kernel's turn, and a number that each side folds in its turn.
__global__ void converse(volatile Word* words, Word turns) {
  for (Word turn = 1; turn <= turns; ++turn) {
    while (words[0] != turn) __nanosleep(100000);
    __threadfence_system();
    words[2] = words[2] * 31 + turn;
    __threadfence_system();
    words[1] = turn;
  }
}

// Ends only if all blocks run at once.
__global__ void meet(Word* arrived, Word* seen) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) __nanosleep(1000);
  seen[blockIdx.x] = atomicAdd(arrived, 0);
}

__global__ void setCondition(cudaGraphConditionalHandle handle, const Word* value) {
  cudaGraphSetConditional(handle, *value);
}

__global__ void countDown(cudaGraphConditionalHandle handle, Word* left) { cudaGraphSetConditional(handle, --*left); }

__global__ void fetch(cudaTextureObject_t texture, float* out, float x, float, float) {
  *out = tex1Dfetch<float>(texture, static_cast<int>(x));
}
__global__ void sample2D(cudaTextureObject_t texture, float* out, float x, float y, float) {
  *out = tex2D<float>(texture, x, y);
}
__global__ void sample3D(cudaTextureObject_t texture, float* out, float x, float y, float z) {
  *out = tex3D<float>(texture, x, y, z);
}
__global__ void sampleLayer(cudaTextureObject_t texture, float* out, float x, float y, float layer) {
  *out = tex2DLayered<float>(texture, x, y, static_cast<int>(layer));
}
__global__ void sampleLevel(cudaTextureObject_t texture, float* out, float x, float y, float level) {
  *out = tex2DLod<float>(texture, x, y, level);
}

__global__ void foldSurface(cudaSurfaceObject_t surface, Word value) {
  const int x = threadIdx.x * sizeof(Word), y = blockIdx.x;
  surf2Dwrite(surf2Dread<Word>(surface, x, y) * 31 + value, surface, x, y);
}
}
