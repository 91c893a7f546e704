#pragma once

#include <fmt/format.h>

#include "transport/base/bytes.h"

// Quantities, as people read them.
namespace fargpu::cli {

// Three digits, or more if they are all before the point.
inline std::string roughly(double value) {
  return fmt::format("{:.{}f}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

inline std::string countText(std::uint64_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

inline std::string sizeText(std::uint64_t bytes) {
  const auto [unit, name] = bytes >= kGiB   ? std::pair(kGiB, "GiB")
                            : bytes >= kMiB ? std::pair(kMiB, "MiB")
                                            : std::pair(kKiB, "KiB");
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / static_cast<double>(unit), name);
}

inline std::string timeText(std::chrono::duration<double> time) {
  const double seconds = time.count();
  if (seconds < 1e-3) return roughly(seconds * 1e6) + " us";
  if (seconds < 1) return roughly(seconds * 1e3) + " ms";
  if (seconds < 120) return roughly(seconds) + " s";
  return seconds < 7200 ? roughly(seconds / 60) + " min" : roughly(seconds / 3600) + " h";
}

inline std::string rateText(double bytesEachSecond) { return roughly(bytesEachSecond / 1e6) + " MB/s"; }

}  // namespace fargpu::cli
