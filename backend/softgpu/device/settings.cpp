#include "backend/softgpu/device/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace fargpu::soft {
namespace {

using Number = std::optional<std::uint64_t>;

Number parseNumber(std::string_view text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? Number(value) : std::nullopt;
}

Number parseCapability(std::string_view text) {
  const std::size_t dot = text.find('.');
  if (dot > 2 || dot + 2 != text.size()) return std::nullopt;
  return parseNumber(std::string(text).erase(dot, 1));
}

Number parseSize(std::string_view text) {
  const std::size_t unit = std::string_view("KMGT").find(text.back());
  if (unit == std::string_view::npos) return parseNumber(text);
  const Number count = parseNumber(text.substr(0, text.size() - 1));
  const std::size_t shift = 10 * (unit + 1);
  return count && *count >> (64 - shift) == 0 ? Number(*count << shift) : std::nullopt;
}

struct Setting {
  const char* name;
  Number (*parse)(std::string_view);
  std::uint64_t lowest;
  std::uint64_t highest;
  const char* expected;

  Outcome<std::uint64_t> readOr(std::uint64_t fallback) const {
    const char* text = std::getenv(name);
    if (text == nullptr || *text == '\0') return fallback;
    if (const Number value = parse(text); value && *value >= lowest && *value <= highest) return *value;
    return Failure{CUDA_ERROR_INVALID_VALUE, fmt::format("{} is \"{}\"; it must be {}", name, text, expected)};
  }
};

constexpr Setting kDevices{"FARGPU_SOFT_DEVICES", parseNumber, 1, kMostDevices, "a number from 1 to 16"};
constexpr Setting kCapability{"FARGPU_SOFT_CAPABILITY", parseCapability, 50, 999,
                              "a version such as 8.6, at least 5.0"};
constexpr Setting kMemory{"FARGPU_SOFT_MEMORY", parseSize, 1 << 20, std::uint64_t{1} << 39,
                          "a size from 1M to 512G, in bytes or with K, M or G"};

std::string uuidText(int physicalIndex) {
  std::string text = "GPU";
  int at = 0;
  for (const char byte : uuidOf(physicalIndex).bytes) {
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    ++at;
  }
  return text;
}

std::optional<int> deviceNamed(std::string_view entry, int count) {
  if (const Number index = parseNumber(entry)) {
    return *index < static_cast<std::uint64_t>(count) ? std::optional(static_cast<int>(*index)) : std::nullopt;
  }
  std::optional<int> match;
  for (int index = 0; index < count && entry.starts_with("GPU-"); ++index) {
    if (!uuidText(index).starts_with(entry)) continue;
    if (match) return std::nullopt;
    match = index;
  }
  return match;
}

std::vector<int> chooseVisible(int count) {
  std::vector<int> visible;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    visible.resize(count);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  for (std::string_view rest = list; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    const std::optional<int> device = deviceNamed(entry, count);
    if (!device) break;
    if (std::find(visible.begin(), visible.end(), *device) != visible.end()) return {};
    visible.push_back(*device);
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
  }
  return visible;
}

}  // namespace

Outcome<Settings> Settings::fromEnvironment() {
  const Settings defaults;
  FARGPU_LET(devices, kDevices.readOr(1));
  FARGPU_LET(capability, kCapability.readOr(defaults.capability));
  FARGPU_LET(memoryBytes, kMemory.readOr(defaults.memoryBytes));
  Settings settings{static_cast<int>(capability), memoryBytes, chooseVisible(static_cast<int>(devices))};
  FARGPU_TRY(require(!settings.visibleDevices.empty(), CUDA_ERROR_NO_DEVICE));
  return settings;
}

// The index comes first, so that a short prefix tells the devices apart.
CUuuid uuidOf(int physicalIndex) {
  return {
      {static_cast<char>(physicalIndex), 'f', 'a', 'r', 'g', 'p', 'u', '-', 's', 'o', 'f', 't', 'w', 'a', 'r', 'e'}};
}

}  // namespace fargpu::soft
