#include "backend/softgpu/exec/printing.h"

#include <fmt/core.h>

#include <cstring>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/thread_block.h"

namespace fargpu::soft {
namespace {

// Reads device memory for one lane. A bad address raises a fault and reads as zero.
class Reader {
 public:
  Reader(Warp& warp, unsigned lane) : warp_(warp), lane_(lane) {}

  template <typename T>
  T read(std::uint64_t address) {
    T value{};
    if (const std::byte* bytes = warp_.locate(region_, lane_, address, sizeof(T)))
      std::memcpy(&value, bytes, sizeof(T));
    return value;
  }

  std::string text(std::uint64_t address, std::size_t longest = std::string::npos) {
    if (address == 0) return "(null)";
    std::string text;
    while (text.size() < longest) {
      const char c = read<char>(address + text.size());
      if (c == '\0') break;
      text += c;
    }
    return text;
  }

 private:
  Warp& warp_;
  unsigned lane_;
  Region region_;
};

// Expands a format string. Its arguments lie in device memory, each at its natural alignment.
class Formatter {
 public:
  Formatter(Reader& reader, std::uint64_t arguments) : reader_(reader), cursor_(arguments) {}

  std::string expand(std::string_view format) {
    std::string text;
    while (!format.empty()) {
      const std::size_t end = format[0] == '%' ? format.find_first_not_of("-+ #0123456789.*hlzjt", 1) : 0;
      if (end == std::string_view::npos) return text.append(format);
      text += end == 0 ? std::string(1, format[0]) : convert(format.substr(0, end), format[end]);
      format.remove_prefix(end + 1);
    }
    return text;
  }

  unsigned argumentsUsed() const { return used_; }

 private:
  template <typename T>
  T next() {
    cursor_ = alignUp(cursor_, sizeof(T)) + sizeof(T);
    ++used_;
    return reader_.read<T>(cursor_ - sizeof(T));
  }

  template <typename T>
  static std::string print(const std::string& format, T value) {
    std::string text(std::max(std::snprintf(nullptr, 0, format.c_str(), value), 0), '\0');
    std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
    return text;
  }

  // `prefix` runs from the percent sign up to the conversion letter.
  std::string convert(std::string_view prefix, char letter) {
    if (letter == '%') return "%";
    std::string format;
    std::string shortness;
    bool wide = false;
    for (const char c : prefix) {
      if (c == '*') {
        format += std::to_string(next<std::int32_t>());
      } else if (c == 'h') {
        shortness += c;
      } else if (std::strchr("lzjt", c) != nullptr) {
        wide = true;
      } else {
        format += c;
      }
    }
    if (std::strchr("diouxX", letter) != nullptr) {
      return wide ? print(format + "ll" + letter, next<long long>()) : print(format + shortness + letter, next<int>());
    }
    if (std::strchr("aAeEfFgG", letter) != nullptr) return print(format + letter, next<double>());
    if (letter == 'c') return print(format + letter, next<int>());
    if (letter == 'p') return print(format + letter, next<void*>());
    if (letter != 's') return std::string(prefix) + letter;
    const std::size_t dot = format.find('.');
    const std::size_t longest = dot == std::string::npos ? dot : std::strtoul(format.c_str() + dot + 1, nullptr, 10);
    return print(format + letter, reader_.text(next<std::uint64_t>(), longest).c_str());
  }

  Reader& reader_;
  std::uint64_t cursor_;
  unsigned used_ = 0;
};

}  // namespace

std::uint64_t printFormatted(Warp& warp, unsigned lane, const Words& arguments) {
  if (arguments[0] == 0) return ~std::uint64_t{0};
  Reader reader(warp, lane);
  Formatter formatter(reader, arguments[1]);
  const std::string text = formatter.expand(reader.text(arguments[0]));
  if (!warp.grid().faulted()) warp.grid().environment().print(text);
  return formatter.argumentsUsed();
}

std::uint64_t printFailedAssertion(Warp& warp, unsigned lane, const Words& arguments) {
  Reader reader(warp, lane);
  const Extent& block = warp.block().position();
  const Extent thread = warp.threadIndex(lane);
  const std::string text =
      fmt::format("{}:{}: {}: block: [{},{},{}], thread: [{},{},{}] Assertion `{}` failed.\n",
                  reader.text(arguments[1]), static_cast<std::uint32_t>(arguments[2]), reader.text(arguments[3]),
                  block.x, block.y, block.z, thread.x, thread.y, thread.z, reader.text(arguments[0]));
  std::fputs(text.c_str(), stderr);
  return 0;
}

}  // namespace fargpu::soft
