#include "backend/worker/found_ahead.h"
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

std::vector<std::byte> wholePayload(Job& job) {
  std::vector<std::byte> bytes;
  for (Bytes part; !(part = job.nextPayload()).empty();) bytes.insert(bytes.end(), part.begin(), part.end());
  return bytes;
}

CuResult<std::shared_ptr<Image>> receiveImage(Job& job, bool linked) {
  auto image = std::make_shared<Image>();
  const std::vector<std::byte>& bytes = image->bytes = wholePayload(job);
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

  unsigned count() const { return options.size(); }

  void write(capnp::List<wire::JitOption>::Builder results) {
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

CuResult<Object> loadImage(const Driver& driver, bool asLibrary, const void* data, JitOptions& jit) {
  CUlibrary library = nullptr;
  CUmodule module = nullptr;
  CUjit_option* const options = jit.options.data();
  FARGPU_CHECK(
      asLibrary ? driver.cuLibraryLoadData(&library, data, options, jit.values.data(), jit.count(), nullptr, nullptr, 0)
                : driver.cuModuleLoadDataEx(&module, data, jit.count(), options, jit.values.data()));
  return asLibrary ? Object{kLibrary, library} : Object{kModule, module};
}

void unload(const Driver& driver, const Object& loaded) {
  loaded.kind == kLibrary ? driver.cuLibraryUnload(static_cast<CUlibrary>(loaded.handle))
                          : driver.cuModuleUnload(static_cast<CUmodule>(loaded.handle));
}

// No call tells what an image takes, so under a limit it is charged the fall in free memory. Another tenant may have
// caused that, so a large fall is believed only when loading again repeats it.
CuResult<Object> loadCounted(Job& job, bool asLibrary, const void* data, JitOptions& jit) {
  constexpr std::uint64_t kBelievedAtOnce = 4 * kMiB;
  constexpr int kMeasurements = 3;
  const Driver& driver = job.driver();
  if (!job.session().quota.limited() || job.header().context == 0) return loadImage(driver, asLibrary, data, jit);
  const std::vector<void*> given = jit.values;
  std::uint64_t least = UINT64_MAX;
  for (int measured = 1;; ++measured) {
    std::size_t before = 0, after = SIZE_MAX, total = 0;
    driver.cuMemGetInfo_v2(&before, &total);
    FARGPU_LET(loaded, loadImage(driver, asLibrary, data, jit));
    if (CUmodule inContext = nullptr; asLibrary)
      driver.cuLibraryGetModule(&inContext, static_cast<CUlibrary>(loaded.handle));
    driver.cuMemGetInfo_v2(&after, &total);
    const std::uint64_t fall = before - std::min(before, after);
    const bool believed = fall <= kBelievedAtOnce || fall == least || measured == kMeasurements;
    least = std::min(least, fall);
    if (const auto counted = believed ? job.count(least) : CUDA_ERROR_NOT_READY) {
      loaded.counted = *counted;
      loaded.prepaid = least;
      return loaded;
    }
    unload(driver, loaded);
    if (believed) return job.refuseOverLimit("a module");
    std::copy(given.begin(), given.end(), jit.values.begin());
  }
}

// A driver that loads lazily, or into a further context, takes a variable's memory only when it is asked for.
CuResult<std::shared_ptr<Counted>> countVariable(Job& job, wire::Id owner, CUdeviceptr address, std::uint64_t size) {
  if (!job.session().quota.limited() || job.header().context == 0) return std::shared_ptr<Counted>();
  std::unique_lock lock(job.session().mutex);
  if (const auto* known = job.session().memory.find(address)) return known->value.counted;
  Object* module = job.session().objects.find(owner);
  const std::uint64_t prepaid = module != nullptr ? std::min(module->prepaid, size) : 0;
  if (module != nullptr) module->prepaid -= prepaid;
  lock.unlock();
  if (auto counted = job.count(size - prepaid)) return counted;
  return job.refuseOverLimit("a module's variable");
}

CUresult addToLink(Job& job, wire::Link::Reader in, CUlinkState state, JitOptions& jit) {
  FARGPU_CHECK(jit.read(in.getOptions()));
  std::vector<std::byte> input = wholePayload(job);
  const std::size_t size = input.size();
  input.push_back({});  // PTX may come with no terminator.
  if (wire::isWrapper(input.data(), size) || in.getInputType() >= CU_JIT_NUM_INPUT_TYPES)
    return CUDA_ERROR_INVALID_VALUE;
  return job.driver().cuLinkAddData_v2(state, static_cast<CUjitInputType>(in.getInputType()), input.data(), size,
                                       in.hasName() ? in.getName().cStr() : nullptr, jit.count(), jit.options.data(),
                                       jit.values.data());
}

}  // namespace

// The driver goes on writing to the options that a link was created with.
CUresult serve::link(Job& job) {
  const auto in = job.body<wire::Link>();
  const Driver& driver = job.driver();
  const bool creates = in.getStep() == wire::Link::Step::CREATE;
  const std::optional<Object> link = job.object(in.getState());
  if (!creates && (!link || link->kind != kLink)) return CUDA_ERROR_INVALID_HANDLE;
  const auto jit = creates ? std::make_shared<JitOptions>() : std::static_pointer_cast<JitOptions>(link->kept);
  auto state = static_cast<CUlinkState>(creates ? nullptr : link->handle);
  if (creates) FARGPU_CHECK(job.checkRoomForHandle());
  if (creates) FARGPU_CHECK(jit->read(in.getOptions()));

  JitOptions ofInput;
  void* image = nullptr;
  std::size_t size = 0;
  const CUresult result = creates
                              ? driver.cuLinkCreate_v2(jit->count(), jit->options.data(), jit->values.data(), &state)
                          : in.getStep() == wire::Link::Step::ADD ? addToLink(job, in, state, ofInput)
                                                                  : driver.cuLinkComplete(state, &image, &size);
  if (size > wire::kMaxReplyBytes - kMiB) return CUDA_ERROR_OUT_OF_MEMORY;
  auto out = job.reply<wire::LinkResult>(size + 4 * wire::kMaxJitLogBytes);
  jit->write(out.initOptions(jit->count()));
  ofInput.write(out.initInputOptions(ofInput.count()));
  FARGPU_CHECK(result);
  out.setImage(wire::asData(bytesAt(image, size)));
  job.keep(jit);
  out.setState(job.adopt(state, 0, creates));
  return CUDA_SUCCESS;
}

CUresult serve::load(Job& job) {
  const auto in = job.body<wire::Load>();
  JitOptions jit;
  FARGPU_CHECK(jit.read(in.getOptions()));
  FARGPU_LET(image, receiveImage(job, in.getLinked()));
  FARGPU_CHECK(job.checkRoomForHandle());
  CuResult<Object> loaded = loadCounted(job, in.getLibrary(), in.getLinked() ? &image->wrapper : image->parts[0], jit);
  const auto library = static_cast<CUlibrary>(loaded ? loaded->handle : nullptr);
  if (loaded && in.getLinked()) loaded->kept = image;
  const CUresult result = loaded ? job.bind(in.getId(), std::move(*loaded)) : loaded.error();

  CUmodule module = nullptr;
  const bool gotModule = result == CUDA_SUCCESS && in.getLibrary() && in.getModule() != 0 &&
                         job.driver().cuLibraryGetModule(&module, library) == CUDA_SUCCESS &&
                         job.bind(in.getModule(), module, in.getId()) == CUDA_SUCCESS;
  FoundAhead ahead;
  if (result == CUDA_SUCCESS && (in.getModule() == 0 || gotModule))
    ahead.find(job, gotModule ? in.getModule() : in.getId(), in.getAhead(), true);
  auto out = job.reply<wire::LoadResult>(ahead.bytes());
  jit.write(out.initOptions(jit.count()));
  out.setGotModule(gotModule);
  ahead.write(out.initAhead());
  return result;
}

CUresult serve::findGlobal(Job& job) {
  const auto in = job.body<wire::FindGlobal>();
  CUdeviceptr address = 0;
  std::size_t size = 0;
  if (const auto library = job.find<CUlibrary>(in.getParent())) {
    const auto find = in.getManaged() ? job.driver().cuLibraryGetManaged : job.driver().cuLibraryGetGlobal;
    FARGPU_CHECK(find(&address, &size, *library, in.getName().cStr()));
  } else {
    FARGPU_LET(module, job.find<CUmodule>(in.getParent()));
    FARGPU_CHECK(job.driver().cuModuleGetGlobal_v2(&address, &size, module, in.getName().cStr()));
  }
  const wire::Id owner = in.getOwner() != 0 ? in.getOwner() : in.getParent();
  FARGPU_LET(counted, countVariable(job, owner, address, size));
  auto out = job.reply<wire::FindGlobalResult>();
  out.setAddress(address);
  out.setSize(size);
  unsigned managed = 0;
  job.driver().cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
  out.setManaged(in.getManaged() || managed != 0);
  job.addMemory(address, size,
                {out.getManaged() ? Allocation::Kind::kManagedVariable : Allocation::Kind::kFixed,
                 out.getManaged() ? 0 : job.ownersHeader().context, owner, counted});
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
