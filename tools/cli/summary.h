#pragma once

#include <filesystem>
#include <optional>

#include "transport/auth/admission.h"

namespace fargpu::cli {

// Returns in a child, which is to become the program. This process passes signals on to it, reports on the statistics
// that it leaves in `stats`, and ends as it did. The link to `host` is measured then, to say what it cost.
Status forkAndSummarise(const std::filesystem::path& stats, const std::optional<Pairing>& host);

}  // namespace fargpu::cli
