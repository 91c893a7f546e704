__device__ int counter = 40;

extern "C" __global__ void count(int* out) { *out = ++counter; }
