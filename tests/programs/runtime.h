#pragma once

#include <cuda_runtime.h>

#include <vector>

#include "expect.h"

// An array of zeros in device memory.
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t count) : count_(count) {
    CUDA(cudaMalloc(&data_, bytes()));
    CUDA(cudaMemset(data_, 0, bytes()));
    CUDA(cudaStreamSynchronize(nullptr));  // A non-blocking stream would not wait for the memset.
  }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { CUDA(cudaFree(data_)); }

  T* get() const { return data_; }
  size_t bytes() const { return count_ * sizeof(T); }
  std::vector<T> read() const {
    std::vector<T> values(count_);
    CUDA(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  size_t count_;
  T* data_ = nullptr;
};
