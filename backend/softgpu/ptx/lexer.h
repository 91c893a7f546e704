#pragma once

#include <string>
#include <string_view>

#include "backend/softgpu/ptx/syntax.h"

namespace fargpu::soft {

// A cursor over PTX tokens. The first error sticks and ends the input, so that parsers need to check only once.
// Dots split words: `ld.param.u32` is three tokens.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  std::string_view peek() const { return token_; }
  bool atEnd() const { return token_.empty(); }
  bool atDirective() const { return token_.starts_with('.'); }
  bool atName() const;
  bool atNumber() const;

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string_view name();
  Literal literal();
  std::uint64_t integer() { return literal().bits; }

  void skipLine();
  void skipPast(std::string_view token);
  // Consumes a `{...}` and returns it, braces included.
  std::string_view braces();

  void fail(std::string_view expected);
  const std::string& error() const { return error_; }

 private:
  void skipBlanks();
  std::size_t tokenLength() const;

  std::string_view token_;
  std::string_view rest_;
  std::string error_;
};

}  // namespace fargpu::soft
