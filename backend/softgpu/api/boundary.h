#pragma once

// The entry points are defined at global scope, where cuda.h has declared them extern "C" and maps each name to its
// versioned symbol. Each is a lambda that returns an Outcome<>, run through one of the functions below.

#include "backend/softgpu/device/driver.h"
#include "backend/softgpu/device/host_function.h"

namespace fargpu::soft {

template <typename Body>
CUresult withDriver(const Body& body) noexcept {
  Driver* driver = Driver::ifInitialized();
  if (driver == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  return insideHostFunction() ? CUDA_ERROR_NOT_PERMITTED : toStatus([&] { return body(*driver); });
}

template <typename Body>
CUresult inContext(const Body& body) noexcept {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(context, driver.currentContext());
    return body(driver, *context);
  });
}

template <typename Body>
CUresult onStream(CUstream handle, const Body& body) noexcept {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(stream, driver.stream(handle));
    return body(driver, stream);
  });
}

template <typename T, CUresult kIfUnknown = CUDA_ERROR_INVALID_HANDLE, typename Body>
CUresult onObject(Handles::Handle handle, const Body& body) noexcept {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(object, driver.handles().find<T>(handle, kIfUnknown));
    return body(driver, *object);
  });
}

template <typename T, typename Value>
void answerIfAsked(T* out, const Value& value) {
  if (out != nullptr) *out = static_cast<T>(value);
}

template <typename T, typename Value>
Outcome<> answer(T* out, const Value& value) {
  answerIfAsked(out, value);
  return require(out != nullptr);
}

template <typename T, typename Value>
Outcome<> answer(T* out, const Outcome<Value>& value) {
  if (!value) return value.error();
  return answer(out, *value);
}

// For an entry point that calls another.
inline Outcome<> asOutcome(CUresult status) { return require(status == CUDA_SUCCESS, status); }

// For the attributes that are returned through a void pointer.
template <typename T, typename Value>
Outcome<> answerAs(void* out, const Value& value) {
  return answer(static_cast<T*>(out), value);
}

inline Outcome<> checkCacheConfig(CUfunc_cache config) {
  return require(static_cast<unsigned>(config) <= CU_FUNC_CACHE_PREFER_EQUAL);
}

}  // namespace fargpu::soft
