// Modules, libraries, the linker, kernels and launches.
#include <utility>

#include "tests/crossing/objects.h"

namespace fargpu::test::crossing {
namespace {

// A number, a log with its size, and a result. The driver writes the last three even if it fails.
struct Jit {
  static constexpr int kCount = 4;

  Jit() {
    const std::string log = someText();
    const std::uint64_t registers = any<unsigned>(), room = log.size() + 1;
    values = reported(list({registers, reported({}, log), room, 0UL}),
                      list({registers, ignored(), log.size(), sample<std::uint64_t>()}));
  }

  Token options =
      in(list({CU_JIT_MAX_REGISTERS, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_WALL_TIME}));
  Token values;
};

// A file is read on the client, and its contents cross.
CASE("cuModuleLoad", "cuModuleLoadData") {
  const std::string image = someText();
  const Token made = out(fresh("CUmodule"));
  forwardsAs({made, in(takes("fname") ? fileWith(image) : image)},
             {{"cuModuleLoadDataEx", {made, in(image), 0, ignored(), ignored()}}});
}

CASE("cuModuleLoadDataEx") {
  const Jit jit;
  forwards({out(fresh("CUmodule")), in(someText()), Jit::kCount, jit.options, jit.values});
}

CASE("cuLibraryLoadData", "cuLibraryLoadFromFile") {
  const Jit jit;
  const std::string image = someText();
  const Arguments arriving{
      out(fresh("CUlibrary")), in(image), jit.options, jit.values, Jit::kCount, nullptr, nullptr, 0};
  Arguments given = arriving;
  if (named("File")) given[1] = in(fileWith(image));
  forwardsAs(given, {{"cuLibraryLoadData", arriving}});
}

CASE("cuLinkCreate_v2") {
  const Jit jit;
  forwards({Jit::kCount, jit.options, jit.values, out(fresh("CUlinkState"))});
}

CASE("cuLinkAddData_v2", "cuLinkAddFile_v2") {
  const Jit jit;
  const Data input = noise(99);
  const Token link = make("CUlinkState"), name = in(fileWith(input.bytes));
  const Arguments arriving{link, CU_JIT_INPUT_OBJECT, in(input),   input.size(),
                           name, Jit::kCount,         jit.options, jit.values};
  forwardsAs(
      named("File") ? Arguments{link, CU_JIT_INPUT_OBJECT, name, Jit::kCount, jit.options, jit.values} : arriving,
      {{"cuLinkAddData_v2", arriving}});
}

CASE("cuLinkComplete") { forwards({make("CUlinkState"), out(in(noise(99))), out(std::size_t{99})}); }

CASE("cuModuleGetFunction") { forwards({out(fresh("CUfunction")), make("CUmodule"), in(someText())}); }
CASE("cuLibraryGetKernel") { forwards({out(fresh("CUkernel")), make("CUlibrary"), in(someText())}); }
CASE("cuLibraryGetModule") {
  make("CUlibrary");  // Its module is not asked for, so that of the next is not fetched ahead.
  forwards({out(fresh("CUmodule")), make("CUlibrary")});
}
CASE("cuKernelGetFunction") { forwards({out(fresh("CUfunction")), make("CUkernel")}); }

CASE("cuModuleGetGlobal_v2", "cuLibraryGetGlobal", "cuLibraryGetManaged") {
  forwards({out(address()), out(someSize()), make(named("Module") ? "CUmodule" : "CUlibrary"), in(someText())});
}

// The program gets the handles that it would get by name.
CASE("cuModuleEnumerateFunctions", "cuLibraryEnumerateKernels") {
  const bool library = named("Library");
  const Token parent = make(library ? "CUlibrary" : "CUmodule");
  const Token first = fresh(library ? "CUkernel" : "CUfunction"), second = fresh(library ? "CUkernel" : "CUfunction");
  const Arguments arguments{out(list({first, second})), 2, parent};
  Arrivals arrivals{{trial.function->plain, arguments}};
  for (const Token each : {first, second}) {
    const Token name = in(someText());
    arrivals.push_back({library ? "cuKernelGetName" : "cuFuncGetName", {out(name), each}});
    arrivals.push_back({library ? "cuLibraryGetKernel" : "cuModuleGetFunction", {out(each), parent, name}});
  }
  forwardsAs(arguments, arrivals);
}

CASE("cuKernelGetLibrary") {
  const Token library = make("CUlibrary");
  answers({out(library), makeKernel(library, someText())});
}

CASE("cuFuncGetModule") {
  const Token module = make("CUmodule");
  answers({out(module), makeFunction(module, someText())});
}

CASE("cuFuncGetName", "cuKernelGetName") {
  const std::string name = someText();
  answers({out(in(name)), named("Func") ? makeFunction(make("CUmodule"), name) : makeKernel(make("CUlibrary"), name)});
}

CASE("cuFuncGetParamInfo", "cuKernelGetParamInfo") {
  const Token kernel = make(named("Func") ? "CUfunction" : "CUkernel");
  for (std::size_t i = 0; i < kKernelLayout.size(); ++i)
    answers({kernel, i, out(kKernelLayout[i][0]), out(kKernelLayout[i][1])});
}

CASE("cuOccupancyMaxPotentialBlockSize") {
  const Arguments given{out(sample<int>()), out(sample<int>()), make("CUfunction"), nullptr, someSize(), any<int>()};
  Arguments arriving = given;
  arriving.emplace_back(CU_OCCUPANCY_DEFAULT);
  forwardsAs(given, {{"cuOccupancyMaxPotentialBlockSizeWithFlags", arriving}});
}

CUlaunchConfig someLaunch(Token stream) {
  const auto size = [] { return any<unsigned>() / 4; };
  return {size(), size(), size(), size(), size(), size(), size(), stream};
}

Data attribute(CUlaunchAttributeID id, const Data& value) {
  return list({Data(id).paddedTo(offsetof(CUlaunchAttribute, value)), value}).paddedTo(sizeof(CUlaunchAttribute));
}

void addAttributes(CUlaunchConfig& config, const Data& attributes) {
  config.attrs = in(attributes);
  config.numAttrs = attributes.size() / sizeof(CUlaunchAttribute);
}

// The first launch of a shape waits, and later ones are queued.
CASE("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel") {
  const Token stream = itsStream(), function = make("CUfunction");
  for (const bool asBuffer : {false, true}) {
    if (asBuffer && !takes("extra")) break;
    CUlaunchConfig c = someLaunch(stream);
    if (named("Cooperative")) addAttributes(c, attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1));
    if (named("Ex")) {
      addAttributes(c, list({attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, noise(3 * sizeof(unsigned))),
                             attribute(CU_LAUNCH_ATTRIBUTE_PRIORITY, sample<int>())}));
    }
    const Token parameters = asBuffer ? Token{} : kernelParameters(), extra = asBuffer ? kernelBuffer() : Token{};
    const Arguments arriving{in(c), function, parameters, extra};
    const Arguments given = named("Ex") ? arriving
                                        : Arguments{function,
                                                    c.gridDimX,
                                                    c.gridDimY,
                                                    c.gridDimZ,
                                                    c.blockDimX,
                                                    c.blockDimY,
                                                    c.blockDimZ,
                                                    c.sharedMemBytes,
                                                    stream,
                                                    parameters,
                                                    ifTaken("extra", extra)};
    if (!forwardsAs(given, {{"cuLaunchKernelEx", arriving}})) prepare("cuLaunchKernelEx", arriving);
    forwardsAs(given, {{"cuLaunchKernelEx", arriving}}, kQueued);
  }
  if (!named("Ex")) return;
  CUlaunchConfig recording = someLaunch(stream);
  addAttributes(recording, attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, list({make("CUevent"), 0, 1})));
  forwards({in(recording), make("CUkernel"), kernelParameters(), nullptr});
}

CASE("cuLaunchCooperativeKernelMultiDevice") {
  const auto part = [] {
    const CUlaunchConfig c = someLaunch(make("CUstream"));
    return CUDA_LAUNCH_PARAMS{make("CUfunction"), c.gridDimX,  c.gridDimY,       c.gridDimZ, c.blockDimX,
                              c.blockDimY,        c.blockDimZ, c.sharedMemBytes, c.hStream,  kernelParameters()};
  };
  forwards({in(list({part(), part()})), 2, sample<unsigned>()});
}

// The stream only says which context a kernel is asked about in.
CASE("cuOccupancyMaxActiveClusters", "cuOccupancyMaxPotentialClusterSize") {
  CUlaunchConfig config = someLaunch({});
  addAttributes(config, attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, noise(3 * sizeof(unsigned))));
  const Token kernel = make("CUkernel");
  forwards({out(sample<int>()), kernel, in(config)});

  const Token other = makeContext(), answer = out(sample<int>()), withoutStream = in(config);
  prepareAs("cuCtxPushCurrent_v2", {other}, {});
  const Token own = std::exchange(trial.context, other);
  config.hStream = make("CUstream");
  trial.context = own;
  prepareAs("cuCtxPopCurrent_v2", {nullptr}, {});
  forwardsAs({answer, kernel, in(config)}, {{trial.function->plain, {answer, kernel, withoutStream}, other}});
}

}  // namespace
}  // namespace fargpu::test::crossing
