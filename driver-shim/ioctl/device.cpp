#include "driver-shim/ioctl/device.h"

#include <array>
#include <climits>
#include <thread>

#include "transport/base/local_socket.h"
#include "transport/wire/module_image.h"

// Returns the errno of a driver call that fails.
#define FARGPU_OR_ERRNO(call)                                            \
  do {                                                                   \
    if (const int problem = errnoOf(call); problem != 0) return problem; \
  } while (false)

namespace fargpu::agent {
namespace {

int errnoOf(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS:
      return 0;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
      return EINVAL;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return ENOMEM;
    case CUDA_ERROR_NOT_FOUND:
    case CUDA_ERROR_INVALID_DEVICE:
      return ENOENT;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return ENOEXEC;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return ENODEV;
    default:
      return EIO;
  }
}

// The shim would take any address that is not the GPU's for one in this process.
int checkRange(std::uint64_t address, std::uint64_t size) {
  CUdeviceptr base = 0;
  std::size_t length = 0;
  FARGPU_OR_ERRNO(::cuMemGetAddressRange(&base, &length, address));
  return size <= length - (address - base) ? 0 : EINVAL;
}

int allocateBlock(fargpu_alloc& in) {
  if (in.size == 0) return EINVAL;
  CUdeviceptr address = 0;
  FARGPU_OR_ERRNO(::cuMemAlloc(&address, in.size));
  in.address = address;
  return 0;
}

int freeBlock(const fargpu_free& in) {
  CUdeviceptr base = 0;
  FARGPU_OR_ERRNO(::cuMemGetAddressRange(&base, nullptr, in.address));
  return base == in.address ? errnoOf(::cuMemFree(base)) : ENOENT;
}

}  // namespace

void Device::serve(Order order) {
  const int error = run(order);
  send({.error = error, .arguments = order.arguments});
}

// Under the lock, so that progress never seems to go back.
void Device::send(Answer answer) {
  const std::lock_guard lock(mutex_);
  answer.progress = progress_;
  if (!sendPacket(kOrdersFd, bytesOf(answer))) ::_exit(1);
}

int Device::run(Order& order) {
  Arguments& arguments = order.arguments;
  if (order.command == kWatch) {
    if (!std::exchange(watching_, true)) std::thread(&Device::watch, this).detach();
    return 0;
  }
  if (::cuInit(0) != CUDA_SUCCESS) return ENODEV;
  if (order.command == FARGPU_IOC_SELECT) return select(arguments.select);
  if (const int error = enter(); error != 0) return error;
  switch (order.command) {
    case FARGPU_IOC_QUERY:
      return query(arguments.query);
    case FARGPU_IOC_ALLOC:
      return allocateBlock(arguments.alloc);
    case FARGPU_IOC_FREE:
      return freeBlock(arguments.free);
    case FARGPU_IOC_UPLOAD:
    case FARGPU_IOC_DOWNLOAD:
      return copy(order);
    case FARGPU_IOC_LOAD:
      return load(order);
    case FARGPU_IOC_UNLOAD:
      return unload(arguments.unload);
    case FARGPU_IOC_KERNEL:
      return findKernel(arguments.kernel);
    case FARGPU_IOC_LAUNCH:
      return launch(arguments.launch);
    case FARGPU_IOC_SYNC:
      return synchronize();
    default:
      return ENOTTY;
  }
}

int Device::enter() {
  if (context_ != nullptr) return 0;
  FARGPU_OR_ERRNO(::cuDevicePrimaryCtxRetain(&context_, device_));
  return errnoOf(::cuCtxSetCurrent(context_));
}

int Device::select(const fargpu_select& in) {
  if (context_ != nullptr) return EALREADY;
  return in.device > INT_MAX ? ENOENT : errnoOf(::cuDeviceGet(&device_, static_cast<int>(in.device)));
}

int Device::query(fargpu_query& out) const {
  out = {.version = out.version, .device = static_cast<std::uint32_t>(device_)};
  int value = 0;
  FARGPU_OR_ERRNO(::cuDeviceGetCount(&value));
  out.device_count = value;
  for (const auto& [field, attribute] : {std::pair{&out.capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
                                         {&out.capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
                                         {&out.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
                                         {&out.max_block_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK}}) {
    FARGPU_OR_ERRNO(::cuDeviceGetAttribute(&value, attribute, device_));
    *field = value;
  }
  FARGPU_OR_ERRNO(::cuDeviceGetName(out.name, sizeof out.name, device_));
  return errnoOf(::cuMemGetInfo(&out.free_bytes, &out.total_bytes));
}

int Device::copy(const Order& order) const {
  const fargpu_copy& in = order.arguments.copy;
  if (in.size == 0) return 0;
  if (const int error = checkRange(in.address, in.size); error != 0) return error;
  return errnoOf(order.command == FARGPU_IOC_UPLOAD ? ::cuMemcpyHtoD(in.address + order.offset, window_, order.size)
                                                    : ::cuMemcpyDtoH(window_, in.address + order.offset, order.size));
}

int Device::load(Order& order) {
  fargpu_load& in = order.arguments.load;
  if (in.image_size == 0) return EINVAL;
  if (modules_.size() >= FARGPU_MAX_MODULES) return ENOSPC;
  image_.resize(order.offset);
  image_.append(reinterpret_cast<const char*>(window_), order.size);
  if (image_.size() < in.image_size) return 0;

  // The driver's call takes no size, and believes the image's own offsets and pointers.
  const std::string image = std::exchange(image_, {});
  if (!wire::measureImage(image.c_str(), image.size() + 1)) return ENOEXEC;
  CUmodule module = nullptr;
  FARGPU_OR_ERRNO(::cuModuleLoadData(&module, image.c_str()));
  in.module = ++lastHandle_;
  modules_[in.module] = {module};
  return 0;
}

int Device::unload(const fargpu_unload& in) {
  const auto found = modules_.find(in.module);
  if (found == modules_.end()) return ENOENT;
  FARGPU_OR_ERRNO(::cuModuleUnload(found->second.handle));
  for (const auto& [function, kernel] : found->second.kernels) kernels_.erase(kernel);
  modules_.erase(found);
  return 0;
}

int Device::findKernel(fargpu_kernel& in) {
  const std::string name(reinterpret_cast<const char*>(window_), in.name_size);
  if (name.empty() || name.find('\0') != std::string::npos) return EINVAL;
  const auto found = modules_.find(in.module);
  if (found == modules_.end()) return ENOENT;
  CUfunction function = nullptr;
  FARGPU_OR_ERRNO(::cuModuleGetFunction(&function, found->second.handle, name.c_str()));
  std::uint64_t& handle = found->second.kernels[function];
  if (handle == 0) {
    std::size_t end = 0;
    for (std::size_t i = 0, offset = 0, size = 0; ::cuFuncGetParamInfo(function, i, &offset, &size) == CUDA_SUCCESS;
         ++i) {
      end = offset + size;
    }
    handle = ++lastHandle_;
    kernels_[handle] = {function, end};
  }
  in.kernel = handle;
  return 0;
}

int Device::launch(const fargpu_launch& in) {
  const auto found = kernels_.find(in.kernel);
  if (found == kernels_.end()) return ENOENT;
  std::size_t size = found->second.argumentBytes;
  if (in.arguments_size < size || in.shared_bytes > INT_MAX) return EINVAL;
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, window_, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
  FARGPU_OR_ERRNO(::cuLaunchKernel(found->second.function, in.grid[0], in.grid[1], in.grid[2], in.block[0], in.block[1],
                                   in.block[2], static_cast<unsigned>(in.shared_bytes), nullptr, nullptr,
                                   size != 0 ? extra.data() : nullptr));
  const std::lock_guard lock(mutex_);
  ++progress_.launched;
  launched_.notify_one();
  return 0;
}

int Device::synchronize() {
  const std::lock_guard turn(waiting_);
  std::unique_lock lock(mutex_);
  const std::uint64_t launched = progress_.launched;
  lock.unlock();
  const int error = errnoOf(::cuCtxSynchronize_v2(context_));
  lock.lock();
  progress_.finished = launched;
  if (progress_.failure == 0) progress_.failure = error;
  return static_cast<int>(progress_.failure);
}

void Device::watch() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      launched_.wait(lock, [&] { return progress_.finished < progress_.launched; });
    }
    synchronize();
    send({.unasked = 1});
  }
}

}  // namespace fargpu::agent
