#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

// One query's arguments, in the worker's own memory. Every size is checked against the function's description.
class NvmlArguments {
 public:
  using Parameter = wire::NvmlParameter;

  NvmlArguments(std::span<const Parameter> parameters, std::span<const nvmlDevice_t> devices)
      : parameters_(parameters), devices_(devices) {}

  bool read(capnp::List<wire::NvmlArgument>::Reader given) {
    if (given.size() != parameters_.size()) return false;
    for (unsigned i = 0; i < given.size(); ++i) {
      if (!readOne(i, given[i])) return false;
    }
    for (unsigned i = 0; i < given.size(); ++i) {
      if (parameters_[i].kind == Parameter::kArray) limitCount(parameters_[i], sizes_[i] / parameters_[i].size);
    }
    return true;
  }

  // Every parameter is an integer or a pointer, so each goes in a register, and a function ignores any that it lacks.
  nvmlReturn_t call(void* function) const {
    using Word = std::uint64_t;
    const auto [a, b, c, d, e, f] = words_;
    return reinterpret_cast<nvmlReturn_t (*)(Word, Word, Word, Word, Word, Word)>(function)(a, b, c, d, e, f);
  }

  // After a failure only counts go back: they say how much room is needed.
  nvmlReturn_t write(nvmlReturn_t result, capnp::List<wire::NvmlArgument>::Builder out) const {
    for (unsigned i = 0; i < out.size(); ++i) {
      const Parameter& parameter = parameters_[i];
      const bool isCount = parameter.kind == Parameter::kValue && parameter.input;
      if (buffers_[i].empty() || parameter.kind == Parameter::kText || (result != NVML_SUCCESS && !isCount)) continue;
      if (parameter.kind == Parameter::kDeviceOut) {
        const auto found = std::find(devices_.begin(), devices_.end(), reinterpret_cast<nvmlDevice_t>(buffers_[i][0]));
        if (found == devices_.end()) return NVML_ERROR_NOT_FOUND;
        out[i].setWord(found - devices_.begin());
      } else {
        const bool text = parameter.kind == Parameter::kArray && parameter.size == 1;
        const std::size_t size =
            text ? std::min(sizes_[i], std::strlen(reinterpret_cast<const char*>(buffers_[i].data())) + 1) : sizes_[i];
        out[i].setBytes({reinterpret_cast<const kj::byte*>(buffers_[i].data()), size});
      }
      out[i].setPresent(true);
    }
    return result;
  }

  std::uint64_t word(std::size_t index) const { return words_[index]; }

 private:
  bool readOne(unsigned i, wire::NvmlArgument::Reader given) {
    const Parameter& parameter = parameters_[i];
    if (parameter.kind == Parameter::kNumber) {
      words_[i] = given.getWord();
      return true;
    }
    if (parameter.kind == Parameter::kDevice) {
      if (given.getWord() >= devices_.size()) return false;
      words_[i] = reinterpret_cast<std::uint64_t>(devices_[given.getWord()]);
      return true;
    }
    if (!given.getPresent()) return true;
    const auto bytes = given.getBytes();
    sizes_[i] = given.getWord();
    const bool sized = parameter.kind == Parameter::kArray || parameter.kind == Parameter::kText;
    if (sizes_[i] > (sized ? wire::kMaxNvmlBytes : parameter.size) || bytes.size() > sizes_[i]) return false;

    // The extra word ends any text, and holds a device.
    buffers_[i].resize(std::max<std::size_t>(sizes_[i], parameter.size) / sizeof(std::uint64_t) + 2);
    copyBytes(buffers_[i].data(), bytesAt(bytes.begin(), bytes.size()));
    words_[i] = reinterpret_cast<std::uint64_t>(buffers_[i].data());
    return parameter.kind != Parameter::kVersioned ||
           wire::sizeInVersion(loadAt<std::uint32_t>(buffers_[i].data())) == sizes_[i];
  }

  void limitCount(const Parameter& array, std::uint64_t room) {
    const bool byValue = parameters_[array.count].kind == Parameter::kNumber;
    if (!byValue && buffers_[array.count].empty()) return;
    std::uint64_t& count = byValue ? words_[array.count] : buffers_[array.count][0];
    count = std::min(count & UINT32_MAX, room);
  }

  std::span<const Parameter> parameters_;
  std::span<const nvmlDevice_t> devices_;
  std::array<std::uint64_t, wire::kMaxNvmlParameters> words_{};
  std::array<std::size_t, wire::kMaxNvmlParameters> sizes_{};
  std::array<std::vector<std::uint64_t>, wire::kMaxNvmlParameters> buffers_;
};

// Agrees with cuMemGetInfo under a limit, and counts the client's own use where the driver does not (WSL2's, for one).
template <typename Memory>
void adjustMemory(Quota& quota, unsigned gpu, std::uint64_t address) {
  Memory& memory = *reinterpret_cast<Memory*>(address);
  std::uint64_t own = 0;
  for (const ClientProcess& each : quota.processes(gpu)) own += each.bytes;
  const std::uint64_t unseen = std::min<std::uint64_t>(own - std::min<std::uint64_t>(own, memory.used), memory.free);
  memory.used += unseen;
  memory.free = quota.capFree(memory.free - unseen);
  if (!quota.limited()) return;

  // What other tenants or other GPUs have taken of it is neither free nor shown as used.
  memory.total = quota.capTotal(memory.total);
  memory.used = std::min<std::uint64_t>(own, memory.total - memory.free);
  if constexpr (requires { memory.reserved; }) memory.reserved = memory.total - memory.free - memory.used;
}

}  // namespace

CUresult serve::nvmlInitialize(Job& job) {
  Nvml& nvml = job.session().nvml;
  auto out = job.reply<wire::NvmlInitializeResult>();
  out.setResult(nvml.start(job.session().setup.gpus));
  out.setDevices(nvml.devices().size());
  if (!nvml.problem().empty()) out.setProblem(nvml.problem());
  return CUDA_SUCCESS;
}

CUresult serve::nvmlCall(Job& job) {
  const auto in = job.body<wire::NvmlCall>();
  auto out = job.reply<wire::NvmlCallResult>();
  Session& session = job.session();
  const auto catalog = wire::nvmlCatalog();
  const wire::NvmlFunction& described = catalog[in.getFunction() < catalog.size() ? in.getFunction() : 0];
  void* function = described.forwarded ? session.nvml.find(described.name) : nullptr;
  NvmlArguments arguments(described.parameters, session.nvml.devices());
  if (function == nullptr || !arguments.read(in.getArguments())) {
    out.setResult(function == nullptr ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_INVALID_ARGUMENT);
    return CUDA_SUCCESS;
  }

  const nvmlReturn_t result = arguments.call(function);
  const std::string_view name = described.name;
  if (result == NVML_SUCCESS && name.starts_with("nvmlDeviceGetMemoryInfo") && arguments.word(1) != 0) {
    const auto adjust = name.ends_with("_v2") ? adjustMemory<nvmlMemory_v2_t> : adjustMemory<nvmlMemory_t>;
    adjust(session.quota, static_cast<unsigned>(in.getArguments()[0].getWord()), arguments.word(1));
  }
  out.setResult(arguments.write(result, out.initArguments(described.parameters.size())));
  return CUDA_SUCCESS;
}

CUresult serve::nvmlProcesses(Job& job) {
  std::vector<ClientProcess> processes = job.session().quota.processes(job.body<wire::NvmlProcesses>().getDevice());
  std::erase_if(processes, [](const ClientProcess& each) { return each.pid == 0; });
  auto list = job.reply<wire::NvmlProcessesResult>().initProcesses(processes.size());
  for (unsigned i = 0; i < list.size(); ++i) {
    list[i].setPid(processes[i].pid);
    list[i].setBytes(processes[i].bytes);
  }
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
