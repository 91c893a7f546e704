// Two units of a separately compiled program. Each has a private `offset`; they share `scale` and `scaled`.
#ifdef CALLER
extern __device__ int scale;
__device__ int scaled(int value);
static __device__ volatile int offset = 100;

extern "C" __global__ void combine(int* out) { *out = scaled(scale) + offset; }
#else
__device__ int scale = 3;
static __device__ volatile int offset = 20;

__device__ int scaled(int value) { return value * scale + offset; }
#endif
