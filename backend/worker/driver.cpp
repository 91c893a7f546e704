#include "backend/worker/driver.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>

#include "transport/wire/catalog.h"

namespace fargpu::worker {
namespace {

constexpr int kOldestDriver = 12040;  // The first that describes a kernel's parameters.

CUresult missing() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

Result<Driver> Driver::load(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Error{::dlerror()};
  if (::dlsym(library, "fargpuIsShim") != nullptr) return Error{path + " is fargpu's own client library"};

  Driver driver;
  driver.present.resize(wire::catalog().size());
  const auto find = [&](std::size_t id, const char* name) {
    void* symbol = ::dlsym(library, name);
    driver.present[id] = symbol != nullptr;
    return symbol != nullptr ? symbol : reinterpret_cast<void*>(missing);
  };
#define FARGPU_FUNCTION(id, name) driver.name = reinterpret_cast<decltype(driver.name)>(find(id, #name));
#include "api/driver_functions.inc"
#undef FARGPU_FUNCTION

  if (driver.cuDriverGetVersion(&driver.version) != CUDA_SUCCESS) return Error{path + " is not a working CUDA driver"};
  if (driver.version < kOldestDriver) {
    return Error{fmt::format("{} is for CUDA {}.{}; upgrade to a driver for 12.4 or newer", path, driver.version / 1000,
                             driver.version % 1000 / 10)};
  }
  return driver;
}

CuResult<std::string> Driver::nameOf(CUdevice device) const {
  std::array<char, 256> name{};
  FARGPU_CHECK(cuDeviceGetName(name.data(), name.size() - 1, device));
  return std::string(name.data());
}

CuResult<CUuuid> Driver::uuidOf(CUdevice device) const {
  CUuuid uuid{};
  FARGPU_CHECK(cuDeviceGetUuid_v2(&uuid, device));
  return uuid;
}

std::string describe(CUresult result) {
  const char* name = wire::resultName(result);
  return name != nullptr ? name : fmt::format("error {}", static_cast<int>(result));
}

}  // namespace fargpu::worker
