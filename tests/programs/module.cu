// Loaded by the driver-API programs, in each kind of image.
extern "C" {

__device__ int bias = 100;

// The short first argument leaves padding before the pointer.
__global__ void fill(short scale, int* out) { out[threadIdx.x] = scale * threadIdx.x + bias; }

struct Table {
  int entries[5000];
};

__global__ void pick(const __grid_constant__ Table table, int* out) {
  out[threadIdx.x] = table.entries[128 * threadIdx.x + 7];
}
}
