#pragma once

#include "tools/cli/activity.h"

namespace fargpu::cli {

// Answers GET /metrics and /health on `listening`, for as long as the process lasts.
[[noreturn]] void serveMetrics(const Fd& listening, const Reporter& reporter);

}  // namespace fargpu::cli
