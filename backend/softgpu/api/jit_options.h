#pragma once

#include <algorithm>

#include "backend/softgpu/api/boundary.h"

namespace fargpu::soft {

// Most options steer NVIDIA's compiler, which has no counterpart here. The logs and the time are outputs, so the
// program's array of values must outlive this.
class JitOptions {
 public:
  JitOptions(unsigned count, const CUjit_option* names, void** values) {
    const auto find = [&](CUjit_option name) -> void** {
      if (names == nullptr || values == nullptr) return nullptr;
      const CUjit_option* found = std::find(names, names + count, name);
      return found == names + count ? nullptr : values + (found - names);
    };
    info_ = {find(CU_JIT_INFO_LOG_BUFFER), find(CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES)};
    errors_ = {find(CU_JIT_ERROR_LOG_BUFFER), find(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)};
    time_ = find(CU_JIT_WALL_TIME);
  }

  template <typename T>
  Outcome<T> report(Outcome<T> outcome) const {
    info_.write("");
    errors_.write(outcome ? "" : outcome.error().reason);
    answerIfAsked(time_, nullptr);
    return outcome;
  }

 private:
  struct Log {
    char* buffer = nullptr;
    void** size = nullptr;
    unsigned room = 0;  // Kept apart, as `size` then says how much was written.

    Log() = default;
    Log(void** itsBuffer, void** itsSize) : size(itsSize) {
      if (itsBuffer == nullptr || *itsBuffer == nullptr || size == nullptr) return;
      buffer = static_cast<char*>(*itsBuffer);
      room = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(*size));
    }
    void write(std::string_view text) const {
      if (room == 0) return;
      const std::size_t written = text.copy(buffer, room - 1);
      buffer[written] = '\0';
      *size = reinterpret_cast<void*>(written);
    }
  };

  Log info_;
  Log errors_;
  void** time_;
};

}  // namespace fargpu::soft
