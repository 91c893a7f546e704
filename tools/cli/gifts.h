#pragma once

#include <filesystem>
#include <vector>

#include "transport/base/result.h"

// What a container must be given to use a node.
namespace fargpu::cli {

// Something of this machine's, and where a container sees it.
struct Gift {
  enum class Kind : std::uint8_t { kReadOnly, kWritable, kDevice };
  std::filesystem::path outside, inside;
  Kind kind = Kind::kReadOnly;
};

// All but the node.
Result<std::vector<Gift>> commonGifts();

}  // namespace fargpu::cli
