#pragma once

#include "tools/cli/gifts.h"

namespace fargpu::kubernetes {

// The kubelet can mount only the machine's files, and ours are in an image. Copies them below `folder`, and returns the
// gifts as they are then. Running containers keep the files that they have.
Result<std::vector<cli::Gift>> stageGifts(const std::filesystem::path& folder);

}  // namespace fargpu::kubernetes
