#include "transport/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

namespace fargpu {
namespace {

struct Unit {
  std::string_view spellings;  // Each with a space on both sides.
  double factor;
};

std::optional<std::uint64_t> parseQuantity(std::string_view text, std::initializer_list<Unit> units) {
  text = trim(text);
  double number = 0;
  const auto [rest, problem] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (problem != std::errc{}) return std::nullopt;
  const std::string_view name = trim({rest, text.end()});
  if (name.find(' ') != std::string_view::npos) return std::nullopt;
  for (const Unit& unit : units) {
    if (unit.spellings.find(" " + lowercase(name) + " ") == std::string_view::npos) continue;
    const double value = number * unit.factor;
    if (value >= 1 && value < 1e17) return static_cast<std::uint64_t>(value);
  }
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string> splitList(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::size_t comma = std::min(text.find(','), text.size());
    items.emplace_back(trim(text.substr(0, comma)));
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  return items;
}

Result<std::uint64_t> parseSize(std::string_view text) {
  const auto size = parseQuantity(text, {{" b ", 1},
                                         {" k kb ki kib ", kKiB},
                                         {" m mb mi mib ", kMiB},
                                         {" g gb gi gib ", kGiB},
                                         {" t tb ti tib ", 0x1p40}});
  if (!size) return Error{fmt::format("'{}' is not a size; write a number and a unit, such as 6G, 1.5G or 512M", text)};
  return *size;
}

Result<std::chrono::seconds> parseDuration(std::string_view text) {
  const auto seconds = parseQuantity(text, {{" s sec second seconds ", 1},
                                            {" m min minute minutes ", 60},
                                            {" h hour hours ", 3600},
                                            {" d day days ", 86400},
                                            {" w week weeks ", 7 * 86400}});
  if (!seconds) {
    return Error{fmt::format("'{}' is not a duration; write a number and one unit, such as 7d, 12h or 30m", text)};
  }
  return std::chrono::seconds(*seconds);
}

std::string toHex(Bytes bytes) {
  std::string text;
  for (std::byte byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return text;
}

std::string nameInWords(std::string_view result) {
  constexpr std::string_view kError = "_ERROR_";
  const std::size_t at = result.find(kError);
  std::string words = at == std::string_view::npos ? "no error" : lowercase(result.substr(at + kError.size()));
  std::replace(words.begin(), words.end(), '_', ' ');
  return words;
}

std::string uuidText(Bytes uuid) {
  std::string text = toHex(uuid);
  for (const std::size_t dash : {20, 16, 12, 8}) text.insert(dash, "-");
  return "GPU-" + text;
}

bool fromHex(std::string_view text, MutableBytes bytes) {
  if (text.size() != 2 * bytes.size()) return false;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    unsigned value = 0;
    const char* digits = &text[2 * i];
    if (std::from_chars(digits, digits + 2, value, 16).ptr != digits + 2) return false;
    bytes[i] = static_cast<std::byte>(value);
  }
  return true;
}

}  // namespace fargpu
