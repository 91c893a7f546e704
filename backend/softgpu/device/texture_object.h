#pragma once

#include <atomic>
#include <optional>

#include "backend/softgpu/exec/texture.h"

namespace fargpu::soft {

// What a CUtexObject and a CUsurfObject name: what the program gave, and what kernels see.
struct TexelObject {
  CUcontext context;
  CUDA_RESOURCE_DESC resource;
  std::atomic<bool> destroyed;
};

struct TextureObject : TexelObject {
  CUDA_TEXTURE_DESC sampling;
  std::optional<CUDA_RESOURCE_VIEW_DESC> view;
  Texture texture;
};

struct SurfaceObject : TexelObject {
  Surface surface;
};

}  // namespace fargpu::soft
