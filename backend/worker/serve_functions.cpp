// A module's functions and a library's kernels.
#include "backend/worker/found_ahead.h"
#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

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
  if (parent.kind == wire::ObjectKind::kKernel) {
    FARGPU_CHECK(driver.cuKernelGetFunction(&function, static_cast<CUkernel>(parent.handle)));
    return Object{.kind = wire::ObjectKind::kFunction, .handle = function, .layout = parent.layout};
  }
  if (parent.kind == wire::ObjectKind::kModule) {
    FARGPU_CHECK(driver.cuModuleGetFunction(&function, static_cast<CUmodule>(parent.handle), name));
    FARGPU_LET(layout, layoutOf(function, driver.cuFuncGetParamInfo));
    return Object{.kind = wire::ObjectKind::kFunction, .handle = function, .layout = layout};
  }
  if (parent.kind != wire::ObjectKind::kLibrary) return CUDA_ERROR_INVALID_HANDLE;
  CUkernel kernel = nullptr;
  FARGPU_CHECK(driver.cuLibraryGetKernel(&kernel, static_cast<CUlibrary>(parent.handle), name));
  FARGPU_LET(layout, layoutOf(kernel, driver.cuKernelGetParamInfo));
  return Object{.kind = wire::ObjectKind::kKernel, .handle = kernel, .layout = layout};
}

template <typename Handle, typename Parent>
CuResult<std::vector<const char*>> listNames(Parent parent, unsigned wanted, unsigned skip,
                                             CUresult (*list)(Handle*, unsigned, Parent),
                                             CUresult (*nameOf)(const char**, Handle)) {
  FARGPU_LET(handles, Job::output<Handle>(true, wanted, Presence::kRequired));
  FARGPU_CHECK(list(handles.as(), wanted, parent));
  std::erase(handles.list, nullptr);
  std::vector<const char*> names;
  for (std::size_t i = skip; i < handles.list.size(); ++i) FARGPU_CHECK(nameOf(&names.emplace_back(), handles.list[i]));
  return names;
}

// Of the first `wanted` functions of a module, or kernels of a library, without the first `skip`.
CuResult<std::vector<const char*>> namesIn(const Driver& driver, const Object& parent, unsigned wanted,
                                           unsigned skip = 0) {
  if (parent.kind == wire::ObjectKind::kLibrary)
    return listNames(static_cast<CUlibrary>(parent.handle), wanted, skip, driver.cuLibraryEnumerateKernels,
                     driver.cuKernelGetName);
  if (parent.kind != wire::ObjectKind::kModule) return CUDA_ERROR_INVALID_HANDLE;
  return listNames(static_cast<CUmodule>(parent.handle), wanted, skip, driver.cuModuleEnumerateFunctions,
                   driver.cuFuncGetName);
}

void writeLayout(wire::Layout::Builder out, const Layout& layout) {
  out.setOffsets(kj::arrayPtr(layout.offsets.data(), layout.offsets.size()));
  out.setSizes(kj::arrayPtr(layout.sizes.data(), layout.sizes.size()));
}

bool hasId(Job& job, const Object& function) {
  const std::lock_guard lock(job.session().mutex);
  return job.session().objects.idOf(function.kind, function.handle) != 0;
}

}  // namespace

void FoundAhead::find(Job& job, wire::Id parentId, wire::FindAhead::Reader in, bool onlyIfAll) {
  const auto ids = in.getIds();
  if (ids.size() > wire::kMaxFoundAhead) throw wire::Malformed("too many functions are asked for");
  const std::optional<Object> parent = ids.size() > 0 ? job.object(parentId) : std::nullopt;
  if (!parent) return;
  const Driver& driver = job.driver();
  unsigned count = 0;
  if (parent->kind == wire::ObjectKind::kLibrary)
    driver.cuLibraryGetKernelCount(&count, static_cast<CUlibrary>(parent->handle));
  if (parent->kind == wire::ObjectKind::kModule)
    driver.cuModuleGetFunctionCount(&count, static_cast<CUmodule>(parent->handle));
  if (count <= in.getSkip() || (onlyIfAll && count > ids.size())) return;

  const auto names = namesIn(driver, *parent, in.getSkip() + std::min(count - in.getSkip(), ids.size()), in.getSkip());
  for (unsigned i = 0; names && i < names->size(); ++i) {
    const char* name = (*names)[i];
    const CuResult<Object> function = functionIn(driver, *parent, name);
    if (!function || hasId(job, *function) || job.bind(ids[i], *function, parentId) != CUDA_SUCCESS) continue;
    found_.push_back({ids[i], name, function->layout});
    bytes_ += std::strlen(name) + (function->layout->sizes.size() + 12) * sizeof(capnp::word);
  }
}

void FoundAhead::write(wire::FoundAhead::Builder out) const {
  auto list = out.initFunctions(found_.size());
  for (unsigned i = 0; i < list.size(); ++i) {
    list[i].setId(found_[i].id);
    list[i].setName(found_[i].name);
    writeLayout(list[i].initLayout(), *found_[i].layout);
  }
}

CUresult serve::listFunctions(Job& job) {
  const auto in = job.body<wire::ListFunctions>();
  FARGPU_LET(names, namesIn(job.driver(), job.object(in.getParent()).value_or(Object{}), in.getCount()));
  std::size_t bytes = 0;
  for (const char* name : names) bytes += std::strlen(name) + 3 * sizeof(capnp::word);
  auto out = job.reply<wire::ListFunctionsResult>(bytes).initNames(names.size());
  for (unsigned i = 0; i < out.size(); ++i) out.set(i, names[i]);
  return CUDA_SUCCESS;
}

CUresult serve::findFunction(Job& job) {
  const auto in = job.body<wire::FindFunction>();
  const std::optional<Object> parent = job.object(in.getParent());
  if (!parent) return CUDA_ERROR_INVALID_HANDLE;
  FARGPU_CHECK(job.checkRoomForHandle());
  FARGPU_LET(function, functionIn(job.driver(), *parent, in.getName().cStr()));
  FARGPU_CHECK(job.bind(in.getId(), function, in.getParent()));
  FoundAhead ahead;
  ahead.find(job, in.getParent(), in.getAhead(), false);
  auto out = job.reply<wire::FindFunctionResult>(ahead.bytes());
  writeLayout(out.initLayout(), *function.layout);
  if (in.hasAhead()) ahead.write(out.initAhead());
  return CUDA_SUCCESS;
}

CUresult serve::kernelAttributes(Job& job) {
  const auto in = job.body<wire::KernelAttributes>();
  FARGPU_LET(function, job.find<CUfunction>(in.getFunction()));
  if (in.getOnDevice()) FARGPU_TRY(job.find<CUkernel>(in.getFunction()));
  auto out = job.reply<wire::KernelAttributesResult>();
  auto values = out.initValues(CU_FUNC_ATTRIBUTE_MAX);
  auto known = out.initKnown(CU_FUNC_ATTRIBUTE_MAX);
  for (unsigned i = 0; i < values.size(); ++i) {
    const auto which = static_cast<CUfunction_attribute>(i);
    int value = 0;
    const CUresult result = in.getOnDevice() ? job.driver().cuKernelGetAttribute(
                                                   &value, which, reinterpret_cast<CUkernel>(function), in.getDevice())
                                             : job.driver().cuFuncGetAttribute(&value, which, function);
    known.set(i, result == CUDA_SUCCESS);
    values.set(i, value);
  }
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
