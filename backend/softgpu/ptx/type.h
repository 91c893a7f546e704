#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fargpu::soft {

struct Type {
  enum Kind : std::uint8_t { kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate };
  Kind kind = kBits;
  std::uint8_t bytes = 4;
  bool paired = false;  // Two values in one register, as in f16x2.

  bool operator==(const Type&) const = default;
  unsigned bits() const { return bytes * 8U; }
  bool isSigned() const { return kind == kSigned; }
  bool isFloating() const { return kind == kFloat || kind == kBrainFloat; }
  Type element() const { return {kind, static_cast<std::uint8_t>(paired ? bytes / 2 : bytes)}; }
  bool isHalf() const { return isFloating() && element().bytes == 2; }
};

inline constexpr Type kPred{Type::kPredicate, 1};
inline constexpr Type kB32{Type::kBits, 4};
inline constexpr Type kB64{Type::kBits, 8};
inline constexpr Type kS32{Type::kSigned, 4};
inline constexpr Type kF32{Type::kFloat, 4};
inline constexpr Type kF64{Type::kFloat, 8};

enum class Space : std::uint8_t { kGeneric, kRegister, kGlobal, kConst, kShared, kLocal, kParam };

// Both take the name with its dot.
std::optional<Type> typeNamed(std::string_view name);
std::optional<Space> spaceNamed(std::string_view name);

}  // namespace fargpu::soft
