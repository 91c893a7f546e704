#pragma once

#include <optional>

#include "backend/softgpu/exec/texture.h"

namespace fargpu::soft {

// What a CUtexObject and a CUsurfObject name: what the program gave, and what kernels see.
struct TextureObject {
  CUDA_RESOURCE_DESC resource;
  CUDA_TEXTURE_DESC sampling;
  std::optional<CUDA_RESOURCE_VIEW_DESC> view;
  Texture texture;
};

struct SurfaceObject {
  CUDA_RESOURCE_DESC resource;
  Surface surface;
};

}  // namespace fargpu::soft
