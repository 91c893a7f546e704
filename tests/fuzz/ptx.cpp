// The software device's lexer, parser, linker and decoder.

#include <map>

#include "tests/fuzz/module.h"

namespace fargpu::fuzz {
namespace {

constexpr std::string_view kPtxStart = ".version 8.0 .target sm_90 .address_size 64\n";

constexpr std::string_view kDeclarations = R"(
.file 1 "a.cu"
.global .align 8 .u32 table[2][2] = {{1, 0x2}, {03, 0b1U}};
.weak .const .v2 .f32 pair = {1.5e+1, 0f3F800000};
.visible .global .attribute(.managed) .f64 shared = -0d3FF0000000000000;
.global .u8 bytes[] = {0xFF00(generic(table)+4), 0xFF(pair)};
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.func (.reg .b32 out) twice(.reg .b32 in) { add.s32 out, in, in; ret; }
.alias again, twice;
.global .u64 functions[2] = {twice, again};
.visible .entry k(.param .u64 .ptr .global .align 8 p, .param .align 8 .b8 s[16]) .maxntid 64, 1 .reqnctapercluster 2 {
  .reg .b32 %r<3>; .reg .b64 d; .reg .v2 .b32 v; .pragma "nounroll"; /* A comment. */
  .loc 1 2 3
  ld.param.u32 %r0, [s+4]; ld.const.v2.b32 v, [pair]; mov.u32 %r1, v.x; ld.shared.u32 %r2, [dynamic+-4];
  targets: .branchtargets first, second;
  brx.idx %r0, targets;
  first: call (%r1), again, (%r0); ld.global.u64 d, [functions];
  shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);
  call (%r1), d, (%r0), shape;
  second: { .param .b64 a; .param .b32 n; st.param.b64 [a], d; call.uni (n), vprintf, (a, a); }
}
.section .debug_str { .b8 0 })";

// Those that the tests do not have on a line by themselves.
constexpr const char* kRarerInstructions[] = {
    "mbarrier.init.shared.b64 [common], 34; mbarrier.arrive.expect_tx.shared.b64 _, [common], 16",
    "mbarrier.try_wait.parity.shared.b64 p, [common], 1; mbarrier.test_wait.shared.b64 p, [common], x",
    "mbarrier.complete_tx.shared.b64 [common], 16; mbarrier.pending_count.b64 r, x",
    "mbarrier.arrive_drop.shared.b64 _, [common]; mbarrier.inval.shared.b64 [common]",
    "cp.async.ca.shared.global [wide], [x+272], 8, 3; cp.async.wait_all",
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [wide], [x], 16, [common]",
    "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [r], [x, {a, b}], [r]",
    "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {r, r}, {a, a, a, a}, {b, b}, {r, r}",
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {r, r, r, r}, {a, a, a, a}, {b, b}, {r, r, r, r}",
    "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {a, b}, [wide]",
    "stmatrix.sync.aligned.m8n8.x1.shared.b16 [wide], {a}",
    "movmatrix.sync.aligned.m8n8.trans.b16 r, a",
    "tex.grad.2d.v4.f32.f32 {r, r, r, r}, [x, {a, b}], {a, b}, {a, b}; tld4.r.2d.v4.f32.f32 {r, r, r, r}, [x, {a, b}]",
    "txq.width.b32 r, [x]; suq.height.b32 r, [x]",
    "elect.sync r|p, -1; barrier.cluster.arrive; barrier.cluster.wait; fence.sc.gpu; membar.gl",
    "match.all.sync.b32 r|p, a, -1; redux.sync.min.s32 r, a, -1; vote.sync.ballot.b32 r, !p, -1; activemask.b32 r",
    "stacksave.u64 x; alloca.u64 y, 16, 8; stackrestore.u64 x; nanosleep.u32 1; trap; exit",
    "createpolicy.fractional.L2::evict_last.b64 x, 0.5; prefetch.global.L2 [x]; mapa.u64 x, y, 1",
    "copysign.f32 r, a, b; testp.normal.f32 p, a; bmsk.wrap.b32 r, a, b; popc.b64 r, x",
};

// Declares the registers that nvcc uses, and the names that the tests of instructions do.
std::string kernelAround(std::string_view body) {
  return std::string(kPtxStart) + R"(.entry k(.param .u64 out) {
.reg .b32 r, a, b, %r<9999>; .reg .b64 d, x, y, %rd<9999>; .reg .b16 h, g, %rs<999>; .reg .pred p, q, %p<999>;
.reg .f32 %f<9999>; .reg .f64 %fd<999>; .local .b8 cell[8]; .shared .b8 common[8], wide[16];
)" + std::string(body) +
         ";}";
}

// Small seeds mutate better than whole modules, so each form of instruction in the tests gets a kernel to itself.
void addInstructions(std::map<std::string, std::string>& kernels, const std::string& text, bool quoted) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = quoted ? line.find("{\"") + 2 : line.find_first_not_of(" \t");
    const std::size_t end = line.rfind(quoted ? '"' : ';');
    if (start >= end || end == std::string::npos) continue;
    const std::string body = line.substr(start, end - start);
    const std::string form = quoted ? body : body.substr(0, body.find_first_of(" \t"));
    if (!kernels.contains(form) && feed(kernelAround(body))) kernels[form] = kernelAround(body);
  }
}

}  // namespace

// With the space in front, no input is taken for a binary image.
bool feed(std::string_view input) { return loadAndDecode(std::string(" ").append(input).c_str()); }

std::vector<std::string> seeds() {
  std::vector<std::string> inputs = {std::string(kPtxStart).append(kDeclarations)};
  for (const char* instructions : kRarerInstructions) inputs.push_back(kernelAround(instructions));
  std::map<std::string, std::string> kernels;
  for (const char* name : {"api.ptx", "matrix.ptx", "teamwork.ptx", "textures.ptx"}) {
    addInstructions(kernels, contentsOf(std::filesystem::path(BUILD_FOLDER "/tests/softgpu") / name), false);
  }
  addInstructions(kernels, contentsOf(TESTS_FOLDER "/softgpu/instruction_test.cpp"), true);
  insist(kernels.size() > 200, "the tests yield hundreds of instructions");
  for (const auto& [form, kernel] : kernels) inputs.push_back(kernel);
  return inputs;
}

}  // namespace fargpu::fuzz
