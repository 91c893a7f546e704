#include "backend/softgpu/ptx/type.h"

#include <utility>

namespace fargpu::soft {
namespace {

constexpr std::pair<std::string_view, Type> kTypes[] = {{".b8", {Type::kBits, 1}},
                                                        {".b16", {Type::kBits, 2}},
                                                        {".b32", kB32},
                                                        {".b64", kB64},
                                                        {".b128", {Type::kBits, 16}},
                                                        {".u8", {Type::kUnsigned, 1}},
                                                        {".u16", {Type::kUnsigned, 2}},
                                                        {".u32", {Type::kUnsigned, 4}},
                                                        {".u64", {Type::kUnsigned, 8}},
                                                        {".s8", {Type::kSigned, 1}},
                                                        {".s16", {Type::kSigned, 2}},
                                                        {".s32", kS32},
                                                        {".s64", {Type::kSigned, 8}},
                                                        {".f16", {Type::kFloat, 2}},
                                                        {".f16x2", {Type::kFloat, 4, true}},
                                                        {".bf16", {Type::kBrainFloat, 2}},
                                                        {".bf16x2", {Type::kBrainFloat, 4, true}},
                                                        {".f32", kF32},
                                                        {".f64", kF64},
                                                        {".f32x2", {Type::kFloat, 8, true}},
                                                        {".u16x2", {Type::kUnsigned, 4, true}},
                                                        {".s16x2", {Type::kSigned, 4, true}},
                                                        {".pred", kPred}};

constexpr std::pair<std::string_view, Space> kSpaces[] = {
    {".reg", Space::kRegister},     {".global", Space::kGlobal},      {".const", Space::kConst},
    {".shared", Space::kShared},    {".shared::cta", Space::kShared}, {".shared::cluster", Space::kShared},
    {".local", Space::kLocal},      {".param", Space::kParam},        {".param::entry", Space::kParam},
    {".param::func", Space::kParam}};

template <typename T, std::size_t kCount>
std::optional<T> lookUp(const std::pair<std::string_view, T> (&table)[kCount], std::string_view name) {
  for (const auto& [known, value] : table) {
    if (known == name) return value;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Type> typeNamed(std::string_view name) { return lookUp(kTypes, name); }
std::optional<Space> spaceNamed(std::string_view name) { return lookUp(kSpaces, name); }

}  // namespace fargpu::soft
