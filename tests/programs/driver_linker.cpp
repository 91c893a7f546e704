// The linker, and the logs of linking and of loading.
#include "work.h"

namespace {

const std::string kHead = ".version 8.0\n.target sm_75\n.address_size 64\n";

const std::string kCaller = kHead + R"(
.extern .func (.param .b32 result) triple(.param .b32 value);

.visible .entry apply(.param .u64 where) {
  .reg .b32 %r1;
  .reg .b64 %rd1;
  .param .b32 value;
  .param .b32 result;
  ld.param.u64 %rd1, [where];
  ld.global.u32 %r1, [%rd1];
  st.param.b32 [value], %r1;
  call.uni (result), triple, (value);
  ld.param.b32 %r1, [result];
  st.global.u32 [%rd1], %r1;
  ret;
}
)";

const std::string kCallee = kHead + R"(
.visible .func (.param .b32 result) triple(.param .b32 value) {
  .reg .b32 %r1;
  ld.param.b32 %r1, [value];
  mul.lo.s32 %r1, %r1, 3;
  st.param.b32 [result], %r1;
  ret;
}
)";

const std::string kBroken = kHead + ".visible .entry broken( {\n";

// The driver writes to both the buffers and the values for as long as a link lasts.
struct Logs {
  static constexpr std::size_t kRoom = 2000;

  Logs() = default;
  Logs(const Logs&) = delete;

  bool mentions(const char* text) const { return std::strstr(errors.data(), text) != nullptr; }
  std::size_t errorBytes() const { return addressOf(values[1]) & UINT32_MAX; }

  std::array<char, kRoom + 1> errors{}, information{};
  std::array<CUjit_option, 4> options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                                         CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 4> values = {errors.data(), reinterpret_cast<void*>(kRoom), information.data(),
                                 reinterpret_cast<void*>(kRoom)};
};

struct Link : Logs {
  Link() { CU(cuLinkCreate, options.size(), options.data(), values.data(), &state); }
  ~Link() { CU(cuLinkDestroy, state); }

  // The driver keeps no reference to the text.
  CUresult add(std::string ptx) const {
    return DRIVER(cuLinkAddData, state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "part", 0, nullptr, nullptr);
  }
  CUresult complete() { return DRIVER(cuLinkComplete, state, &image, &size); }

  CUlinkState state = nullptr;
  void* image = nullptr;
  std::size_t size = 0;
};

std::string inAFile(const std::string& contents) {
  std::FILE* file = std::tmpfile();
  EXPECT(std::fwrite(contents.data(), contents.size(), 1, file) == 1 && std::fflush(file) == 0);
  return "/proc/self/fd/" + std::to_string(::fileno(file));
}

void expectTriples(CUfunction apply) {
  CUdeviceptr word = onDevice({5});
  void* argument = &word;
  CU(cuLaunchKernel, apply, 1, 1, 1, 1, 1, 1, 0, nullptr, &argument, nullptr);
  EXPECT_EQ(wordAt(word), 15);
}

void expectTriplesIn(CUmodule module) {
  CUfunction apply = nullptr;
  CU(cuModuleGetFunction, &apply, module, "apply");
  expectTriples(apply);
  CU(cuModuleUnload, module);
}

void linkingTwoParts() {
  CUmodule module = nullptr;
  {
    Link link;
    CUDA(link.add(kCaller));
    CUDA(link.add(kCallee));
    CUDA(link.complete());
    EXPECT_EQ(link.errors[0], 0);
    CU(cuModuleLoadData, &module, link.image);
  }
  expectTriplesIn(module);
}

void filesInAndOut() {
  Link link;
  CU(cuLinkAddFile, link.state, CU_JIT_INPUT_PTX, inAFile(kCallee).c_str(), 0, nullptr, nullptr);
  CUDA(link.add(kCaller));
  CUDA(link.complete());
  const std::string saved = inAFile({static_cast<char*>(link.image), link.size});

  CUmodule module = nullptr;
  GIVES(CUDA_ERROR_FILE_NOT_FOUND, cuModuleLoad, &module, besideProgram("absent.cubin").c_str());
  CU(cuModuleLoad, &module, saved.c_str());
  expectTriplesIn(module);
  CUlibrary library = nullptr;
  CUkernel apply = nullptr;
  CU(cuLibraryLoadFromFile, &library, saved.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CU(cuLibraryGetKernel, &apply, library, "apply");
  expectTriples(reinterpret_cast<CUfunction>(apply));
}

void aMissingSymbolIsNamed() {
  Link link;
  CUDA(link.add(kCaller));
  EXPECT(link.complete() != CUDA_SUCCESS);
  EXPECT(link.mentions("triple"));
  CU(cuCtxSynchronize);
}

void badPtxIsExplainedByTheLinker() {
  const Link link;
  EXPECT_EQ(link.add(kBroken), CUDA_ERROR_INVALID_PTX);
  EXPECT(link.errors[0] != 0);
}

void badPtxIsExplainedByALoad() {
  for (const std::size_t room : {Logs::kRoom, std::size_t{8}}) {
    Logs logs;
    CUmodule module = nullptr;
    logs.values[1] = reinterpret_cast<void*>(room);
    logs.errors[room] = '!';
    GIVES(CUDA_ERROR_INVALID_PTX, cuModuleLoadDataEx, &module, kBroken.c_str(), logs.options.size(),
          logs.options.data(), logs.values.data());
    EXPECT(logs.errors[0] != 0 && std::strlen(logs.errors.data()) < room && logs.errors[room] == '!');
    EXPECT(logs.errorBytes() <= room);
  }
}

}  // namespace

int main() {
  start();
  RUN(linkingTwoParts);
  RUN(filesInAndOut);
  RUN(aMissingSymbolIsNamed);
  RUN(badPtxIsExplainedByTheLinker);
  RUN(badPtxIsExplainedByALoad);
}
