#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

inline Failure damagedImage(std::string_view part) {
  return {CUDA_ERROR_INVALID_IMAGE, "the module image is damaged: " + std::string(part)};
}

inline Outcome<std::string_view> slice(std::string_view bytes, std::uint64_t offset, std::uint64_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset) return damagedImage("a part lies beyond its end");
  return bytes.substr(offset, length);
}

template <typename T>
T readUnchecked(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
Outcome<T> readAt(std::string_view bytes, std::uint64_t offset) {
  FARGPU_LET(field, slice(bytes, offset, sizeof(T)));
  return readUnchecked<T>(field.data());
}

}  // namespace fargpu::soft
