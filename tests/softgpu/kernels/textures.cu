#define KERNEL extern "C" __global__ void

// Each reads one place. `at.w` is a layer or a level.
#define READER(name, expression) \
  KERNEL name(cudaTextureObject_t object, float4 at, float* out) { *out = expression; }

READER(fetch, tex1Dfetch<float>(object, static_cast<int>(at.x)))
READER(line, tex1D<float>(object, at.x))
READER(lineOfIntegers, tex1D<signed char>(object, at.x))
READER(plane, tex2D<float>(object, at.x, at.y))
READER(volume, tex3D<float>(object, at.x, at.y, at.z))
READER(layer, tex2DLayered<float>(object, at.x, at.y, static_cast<int>(at.w)))
READER(cube, texCubemap<float>(object, at.x, at.y, at.z))
READER(level, tex1DLod<float>(object, at.x, at.w))
READER(gradient, tex1DGrad<float>(object, at.x, at.w, 0))
READER(surfaceOrZero, surf2Dread<float>(object, static_cast<int>(at.x), static_cast<int>(at.y), cudaBoundaryModeZero))
READER(surfaceClamped, surf2Dread<float>(object, static_cast<int>(at.x), static_cast<int>(at.y), cudaBoundaryModeClamp))

KERNEL gather(cudaTextureObject_t object, float4 at, float* out) {
  const float4 four = tex2Dgather<float4>(object, at.x, at.y);
  *out = ((four.x * 10 + four.y) * 10 + four.z) * 10 + four.w;
}

KERNEL measure(cudaTextureObject_t object, float4, float* out) {
  unsigned width, height;
  asm("txq.width.b32 %0, [%2]; txq.height.b32 %1, [%2];" : "=r"(width), "=r"(height) : "l"(object));
  *out = width * 10 + height;
}

KERNEL paint(cudaSurfaceObject_t object, int x, int y, float2 pair) { surf2Dwrite(pair, object, x, y); }
