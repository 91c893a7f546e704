#include "backend/softgpu/ptx/lexer.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace fargpu::soft {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

template <typename T, typename... Base>
bool parseAll(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc{} && end == text.data() + text.size();
}

bool parseLiteral(std::string_view text, Literal& literal) {
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : 0;
  if (prefix == 'f' || prefix == 'd') {
    literal.kind = prefix == 'f' ? Literal::kSingle : Literal::kDouble;
    return parseAll(text.substr(2), literal.bits, 16);
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  if (prefix == 'x' || prefix == 'b') return parseAll(text.substr(2), literal.bits, prefix == 'x' ? 16 : 2);
  if (text.find_first_of(".eE") == std::string_view::npos) return parseAll(text, literal.bits, text[0] == '0' ? 8 : 10);
  double value = 0;
  const bool valid = parseAll(text, value);
  literal = {Literal::kDouble, std::bit_cast<std::uint64_t>(value)};
  return valid;
}

}  // namespace

std::uint64_t Literal::bitsAs(Type type) const {
  if (type == kPred) return bits != 0 ? 1 : 0;
  if (kind == kDouble && type.bytes == 4) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
  }
  if (kind == kSingle && type == kF64) {
    return std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(static_cast<std::uint32_t>(bits))});
  }
  return bits;
}

bool Lexer::atName() const { return !atEnd() && (isLetter(token_[0]) || token_[0] == '%'); }
bool Lexer::atNumber() const { return !atEnd() && (isDigit(token_[0]) || token_[0] == '-'); }

void Lexer::skipBlanks() {
  const auto skipThrough = [&](std::string_view end) {
    const std::size_t found = rest_.find(end, 2);
    rest_.remove_prefix(found == std::string_view::npos ? rest_.size() : found + end.size());
  };
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_[0]) <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      skipThrough("\n");
    } else if (rest_.starts_with("/*")) {
      skipThrough("*/");
    } else {
      return;
    }
  }
}

std::size_t Lexer::tokenLength() const {
  if (rest_.empty()) return 0;
  const char first = rest_[0];
  if (first == '"') return std::min(rest_.find('"', 1), rest_.size() - 1) + 1;
  const bool number = isDigit(first);
  if (!number && !isLetter(first) && first != '%' && first != '.') return 1;
  const bool decimal = number && (rest_.size() < 2 || !isLetter(rest_[1]) || (rest_[1] | 0x20) == 'e');
  std::size_t length = 1;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    if (number && c == '.') continue;
    if (first == '.' && rest_.substr(length).starts_with("::")) {
      ++length;
    } else if (!isLetter(c) && !isDigit(c)) {
      const bool exponentSign = decimal && (c == '-' || c == '+') && (rest_[length - 1] | 0x20) == 'e';
      if (!exponentSign) break;
    }
  }
  return length;
}

std::string_view Lexer::next() {
  const std::string_view current = token_;
  skipBlanks();
  token_ = rest_.substr(0, tokenLength());
  rest_.remove_prefix(token_.size());
  return current;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) fail("'" + std::string(token) + "'");
}

std::string_view Lexer::name() {
  if (!atName()) fail("a name");
  return next();
}

Literal Lexer::literal() {
  const bool negative = accept("-");
  Literal literal;
  if (!atNumber() || !parseLiteral(token_, literal)) fail("a number");
  next();
  if (negative && literal.kind == Literal::kInteger) literal.bits = -literal.bits;
  if (negative && literal.kind != Literal::kInteger) {
    literal.bits ^= std::uint64_t{1} << (literal.kind == Literal::kSingle ? 31 : 63);
  }
  return literal;
}

void Lexer::skipLine() {
  rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  next();
}

void Lexer::skipPast(std::string_view token) {
  while (!atEnd() && token_ != token) next();
  expect(token);
}

std::string_view Lexer::braces() {
  const char* start = token_.data();
  expect("{");
  for (std::size_t depth = 1; !atEnd();) {
    const std::string_view token = next();
    if (token == "{") ++depth;
    if (token == "}" && --depth == 0) return {start, token.data() + 1};
  }
  fail("'}'");
  return {};
}

void Lexer::fail(std::string_view expected) {
  if (error_.empty()) {
    const std::string_view line = rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 60));
    error_ = "expected " + std::string(expected) + " at " +
             (atEnd() ? "the end" : "\"" + std::string(token_) + std::string(line) + "\"");
  }
  token_ = rest_ = {};
}

}  // namespace fargpu::soft
