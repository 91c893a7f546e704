// Loaded by the driver-API programs, as PTX and as a fatbin.
extern "C" {

__device__ int bias = 100;

// The short first argument leaves padding before the pointer.
__global__ void fill(short scale, int* out) { out[threadIdx.x] = scale * threadIdx.x + bias; }
}
