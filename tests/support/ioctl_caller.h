#pragma once

#include <fcntl.h>
#include <poll.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "driver-shim/ioctl/fargpu/ioctl.h"
#include "transport/base/bytes.h"
#include "transport/base/fd.h"

namespace fargpu::test {

// `spin` never ends, and `store` faults on a bad address.
inline constexpr std::string_view kIoctlKernels = R"(
.version 8.0
.target sm_75
.address_size 64
.visible .entry nothing() { ret; }
.visible .entry store(.param .u64 to, .param .u32 value) {
  .reg .b32 %r;
  .reg .b64 %at;
  ld.param.u64 %at, [to];
  ld.param.u32 %r, [value];
  st.global.u32 [%at], %r;
  ret;
}
.visible .entry spin() {
again:
  nanosleep.u32 1000000;
  bra again;
}
)";

inline std::uint64_t pointerTo(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

// One descriptor of the node. What returns an int returns an errno, or 0; the rest throws if it fails.
class IoctlCaller {
 public:
  explicit IoctlCaller(const std::string& node) : fd_(::open(node.c_str(), O_RDWR | O_CLOEXEC)) {
    require(fd_ ? 0 : errno);
  }

  int fd() const { return fd_.get(); }
  void close() { fd_ = Fd(); }

  template <typename Struct>
  int call(unsigned command, Struct&& arguments) const {
    arguments.version = FARGPU_IOCTL_VERSION;
    return ::ioctl(fd(), command, &arguments) == 0 ? 0 : errno;
  }
  template <typename Struct>
  Struct ask(unsigned command, Struct arguments) const {
    require(call(command, arguments));
    return arguments;
  }

  fargpu_query query() const { return ask(FARGPU_IOC_QUERY, fargpu_query{}); }
  std::uint64_t allocate(std::uint64_t size) const { return ask(FARGPU_IOC_ALLOC, fargpu_alloc{.size = size}).address; }
  int free(std::uint64_t address) const { return call(FARGPU_IOC_FREE, fargpu_free{.address = address}); }
  int upload(std::uint64_t to, const void* from, std::uint64_t size) const {
    return call(FARGPU_IOC_UPLOAD, fargpu_copy{.host = pointerTo(from), .size = size, .address = to});
  }
  int download(void* to, std::uint64_t from, std::uint64_t size) const {
    return call(FARGPU_IOC_DOWNLOAD, fargpu_copy{.host = pointerTo(to), .size = size, .address = from});
  }
  std::uint64_t load(std::string_view image = kIoctlKernels) const {
    return ask(FARGPU_IOC_LOAD, fargpu_load{.image = pointerTo(image.data()), .image_size = image.size()}).module;
  }
  std::uint64_t kernel(std::uint64_t module, std::string_view name) const {
    const fargpu_kernel wanted{.name = pointerTo(name.data()), .name_size = name.size(), .module = module};
    return ask(FARGPU_IOC_KERNEL, wanted).kernel;
  }
  int launch(std::uint64_t kernel, Bytes arguments = {}, std::uint32_t threads = 1) const {
    return call(FARGPU_IOC_LAUNCH, fargpu_launch{.arguments = pointerTo(arguments.data()),
                                                 .arguments_size = arguments.size(),
                                                 .kernel = kernel,
                                                 .grid = {1, 1, 1},
                                                 .block = {threads, 1, 1}});
  }
  int sync() const { return call(FARGPU_IOC_SYNC, fargpu_sync{}); }

  // The events that came in time.
  int poll(std::chrono::milliseconds timeout) const {
    pollfd watched{fd(), POLLIN};
    ::poll(&watched, 1, static_cast<int>(timeout.count()));
    return watched.revents;
  }

  static void require(int error) {
    if (error != 0) throw std::runtime_error(std::string("the node said: ") + std::strerror(error));
  }

 private:
  Fd fd_;
};

}  // namespace fargpu::test
