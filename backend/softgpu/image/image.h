#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

// The text of each PTX module that must be linked to make up an image.
using PtxTexts = std::vector<std::string>;

// Copies the PTX out of whatever cuModuleLoadData accepts. `capability` is major * 10 + minor.
Outcome<PtxTexts> extractPtx(const void* image, int capability);

// The linker's output: one image, a text that ends with a NUL, from which extractPtx gets `texts` back. To link,
// gather extractPtx of every input, check them with Program::link, and join them.
std::string joinPtx(const PtxTexts& texts);

// These two return no text for a sound image that has none.
Outcome<PtxTexts> ptxInFatbin(const char* fatbin, int capability);
Outcome<PtxTexts> ptxInCubin(std::string_view cubin);

}  // namespace fargpu::soft
