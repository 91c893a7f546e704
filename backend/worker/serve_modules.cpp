#include "backend/worker/handlers.h"
#include "transport/wire/module_image.h"

namespace fargpu::worker {
namespace {

using enum wire::ObjectKind;

// An image that has been checked to lie within its bytes.
struct Image {
  std::vector<std::byte> bytes;
  std::vector<const void*> parts;  // Ends with null.
  wire::FatbinWrapper wrapper;
};

CuResult<std::shared_ptr<Image>> receiveImage(Job& job, bool linked) {
  auto image = std::make_shared<Image>();
  std::vector<std::byte>& bytes = image->bytes;
  for (Bytes part; !(part = job.nextPayload()).empty();) bytes.insert(bytes.end(), part.begin(), part.end());
  for (std::size_t offset = 0; offset < bytes.size();) {
    const auto size = wire::measureImage(&bytes[offset], bytes.size() - offset);
    if (!size) return CUDA_ERROR_INVALID_IMAGE;
    image->parts.push_back(&bytes[offset]);
    offset += wire::padded(*size);
  }
  if (image->parts.empty() || (!linked && image->parts.size() > 1)) return CUDA_ERROR_INVALID_IMAGE;
  image->parts.push_back(nullptr);
  image->wrapper = {.image = image->parts[0], .inputs = &image->parts[1]};
  return image;
}

// The program's JIT options, with our own buffers for its logs.
class JitOptions {
 public:
  CUresult read(capnp::List<wire::JitOption>::Reader given) {
    if (given.size() > wire::kMaxJitOptions) return CUDA_ERROR_INVALID_VALUE;
    for (const auto each : given) {
      const unsigned option = each.getOption();
      std::uint64_t value = each.getValue();
      if (std::string* log = logOf(option)) {
        log->resize(wire::kMaxJitLogBytes);
        value = reinterpret_cast<std::uint64_t>(log->data());
      } else if (!wire::isPlainJitOption(option)) {
        return CUDA_ERROR_INVALID_VALUE;
      } else if (logOf(option - 1) != nullptr) {  // A log's size follows it in the enumeration.
        value = std::min<std::uint64_t>(static_cast<unsigned>(value), wire::kMaxJitLogBytes);
      }
      if (std::count(options.begin(), options.end(), option) > 0 && logOf(option) != nullptr)
        return CUDA_ERROR_INVALID_VALUE;
      options.push_back(static_cast<CUjit_option>(option));
      values.push_back(reinterpret_cast<void*>(value));
    }
    return CUDA_SUCCESS;
  }

  void write(wire::LoadResult::Builder out) {
    auto results = out.initOptions(options.size());
    for (unsigned i = 0; i < results.size(); ++i) {
      if (const std::string* log = logOf(options[i])) {
        results[i].setLog(kj::StringPtr(log->c_str()).asBytes());
      } else {
        results[i].setValue(reinterpret_cast<std::uint64_t>(values[i]));
      }
    }
  }

  std::vector<CUjit_option> options;
  std::vector<void*> values;

 private:
  std::string* logOf(unsigned option) {
    return option == CU_JIT_INFO_LOG_BUFFER ? &infoLog_ : option == CU_JIT_ERROR_LOG_BUFFER ? &errorLog_ : nullptr;
  }
  std::string infoLog_, errorLog_;
};

// The driver has no count of parameters: it refuses the index after the last.
template <typename Handle>
CuResult<std::shared_ptr<const Layout>> layoutOf(Handle handle,
                                                 CUresult (*query)(Handle, std::size_t, std::size_t*, std::size_t*)) {
  auto layout = std::make_shared<Layout>();
  for (std::size_t offset = 0, size = 0;;) {
    const CUresult result = query(handle, layout->offsets.size(), &offset, &size);
    if (result == CUDA_ERROR_INVALID_VALUE) return std::shared_ptr<const Layout>(layout);
    FARGPU_CHECK(result);
    layout->offsets.push_back(offset);
    layout->sizes.push_back(size);
    layout->bytes = std::max(layout->bytes, offset + size);
  }
}

CuResult<Object> functionIn(const Driver& driver, const Object& parent, const char* name) {
  CUfunction function = nullptr;
  if (parent.kind == kKernel) {
    FARGPU_CHECK(driver.cuKernelGetFunction(&function, static_cast<CUkernel>(parent.handle)));
    return Object{.kind = kFunction, .handle = function, .layout = parent.layout};
  }
  if (parent.kind == kModule) {
    FARGPU_CHECK(driver.cuModuleGetFunction(&function, static_cast<CUmodule>(parent.handle), name));
    FARGPU_LET(layout, layoutOf(function, driver.cuFuncGetParamInfo));
    return Object{.kind = kFunction, .handle = function, .layout = layout};
  }
  if (parent.kind != kLibrary) return CUDA_ERROR_INVALID_HANDLE;
  CUkernel kernel = nullptr;
  FARGPU_CHECK(driver.cuLibraryGetKernel(&kernel, static_cast<CUlibrary>(parent.handle), name));
  FARGPU_LET(layout, layoutOf(kernel, driver.cuKernelGetParamInfo));
  return Object{.kind = kKernel, .handle = kernel, .layout = layout};
}

}  // namespace

CUresult serve::load(Job& job) {
  const auto in = job.body<wire::Load>();
  JitOptions jit;
  FARGPU_CHECK(jit.read(in.getOptions()));
  FARGPU_LET(image, receiveImage(job, in.getLinked()));
  const void* data = in.getLinked() ? &image->wrapper : image->parts[0];
  const auto count = static_cast<unsigned>(jit.options.size());

  CUlibrary library = nullptr;
  CUmodule module = nullptr;
  const Driver& driver = job.driver();
  const CUresult result =
      in.getLibrary()
          ? driver.cuLibraryLoadData(&library, data, jit.options.data(), jit.values.data(), count, nullptr, nullptr, 0)
          : driver.cuModuleLoadDataEx(&module, data, count, jit.options.data(), jit.values.data());
  jit.write(job.reply<wire::LoadResult>());
  FARGPU_CHECK(result);
  Object object = in.getLibrary() ? Object{kLibrary, library} : Object{kModule, module};
  if (in.getLinked()) object.image = image;
  return job.bind(in.getId(), std::move(object));
}

CUresult serve::findFunction(Job& job) {
  const auto in = job.body<wire::FindFunction>();
  const std::optional<Object> parent = job.object(in.getParent());
  if (!parent) return CUDA_ERROR_INVALID_HANDLE;
  FARGPU_LET(function, functionIn(job.driver(), *parent, in.getName().cStr()));
  auto out = job.reply<wire::FindFunctionResult>();
  const Layout& layout = *function.layout;
  out.setOffsets(kj::arrayPtr(layout.offsets.data(), layout.offsets.size()));
  out.setSizes(kj::arrayPtr(layout.sizes.data(), layout.sizes.size()));
  return job.bind(in.getId(), function, in.getParent());
}

CUresult serve::findGlobal(Job& job) {
  const auto in = job.body<wire::FindGlobal>();
  CUdeviceptr address = 0;
  std::size_t size = 0;
  if (const auto library = job.find<CUlibrary>(in.getParent())) {
    FARGPU_CHECK(job.driver().cuLibraryGetGlobal(&address, &size, *library, in.getName().cStr()));
  } else {
    FARGPU_LET(module, job.find<CUmodule>(in.getParent()));
    FARGPU_CHECK(job.driver().cuModuleGetGlobal_v2(&address, &size, module, in.getName().cStr()));
  }
  auto out = job.reply<wire::FindGlobalResult>();
  out.setAddress(address);
  out.setSize(size);
  const std::lock_guard lock(job.session().mutex);
  job.session().memory.insert(
      address, size, {.context = job.header().context, .module = in.getOwner() != 0 ? in.getOwner() : in.getParent()});
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
