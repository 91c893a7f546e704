#include <cstdint>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

// A few instructions that leave their answer in `r` (32 bits), `d` (64 bits), `h` (16 bits) or the predicate `p`.
struct Case {
  std::string ptx;
  std::uint64_t expected;
};

class Instructions : public SoftDevice {
 protected:
  // A whole warp and a lone lane take different paths, so both run; lane 5 of the warp reports too.
  static void expectAll(std::initializer_list<Case> cases, std::initializer_list<unsigned> reporters = {5, 32}) {
    for (const Case& test : cases) {
      const std::string ptx = std::string(R"(.version 8.0 .target sm_90 .address_size 64
          .entry probe(.param .u64 out) {
            .reg .b32 r, a, b; .reg .b64 d, x, y; .reg .b16 h, g; .reg .pred p, q;
            .local .align 8 .b8 cell[8]; .shared .align 8 .b8 common[8]; .shared .align 16 .b8 wide[16];
            mov.b32 r, 0; mov.b64 d, 0; mov.b16 h, 0; mov.pred p, 0;)") +
                              test.ptx + R"(;
            cvt.u64.u32 x, r; or.b64 d, d, x; cvt.u64.u16 x, h; or.b64 d, d, x; @p or.b64 d, d, 1;
            ld.param.u64 x, [out]; mov.u32 a, %tid.x; mad.wide.u32 x, a, 8, x; st.global.u64 [x], d; })";
      const CUdeviceptr out = zeros(72);
      ASSERT_OK(launch(functionOf(ptx.c_str(), "probe"), {.threads = 33}, out)) << test.ptx;
      const std::vector<std::uint64_t> answers = download<std::uint64_t>(out, 33);
      for (const unsigned thread : reporters) {
        EXPECT_EQ(answers[thread], test.expected) << test.ptx << " gave 0x" << std::hex << answers[thread];
      }
    }
  }
};

TEST_F(Instructions, OnIntegers) {
  expectAll({
      {"add.sat.s32 r, 0x7FFFFFFF, 1", 0x7FFFFFFF},
      {"add.u32 a, 0xFFFFFFFF, 2; mul.wide.u32 d, a, 3", 3},
      {"mul.wide.s16 r, -2, 3", 0xFFFFFFFA},
      {"mul.hi.s64 d, -1, 5", ~0ULL},
      {"mul.hi.u64 d, -1, 5", 4},
      {"mad.hi.u32 r, 0x80000000, 6, 1", 4},
      {"mul24.lo.s32 r, 0xFFFFFF, 2", 0xFFFFFFFE},
      {"add.cc.u32 a, -1, 1; addc.u32 r, 1, 1", 3},
      {"sub.cc.u32 a, 0, 1; subc.u32 r, 5, 1", 3},
      {"div.s32 r, -7, 2", 0xFFFFFFFD},
      {"div.s32 r, 0x80000000, -1", 0x80000000},
      {"div.u32 r, 1, 0", 0xFFFFFFFF},
      {"rem.s32 r, -7, 2", 0xFFFFFFFF},
      {"abs.s16 h, -9", 9},
      {"min.s32 r, -1, 1", 0xFFFFFFFF},
      {"min.u32 r, -1, 1", 1},
      {"dp4a.u32.s32 r, 0x01020304, 0xFF000001, 10", 13},
  });
}

TEST_F(Instructions, OnBits) {
  expectAll({
      {"shl.b32 r, 1, 32", 0},
      {"shr.s32 r, -8, 40", 0xFFFFFFFF},
      {"shr.u16 h, 0x8000, 15", 1},
      {"shf.l.wrap.b32 r, 0x80000000, 1, 33", 3},
      {"bfe.s32 r, 0xF0, 4, 4", 0xFFFFFFFF},
      {"bfe.s32 r, 0x80000000, 30, 8", 0xFFFFFFFE},
      {"bfi.b32 r, 0xF, 0, 30, 4", 0xC0000000},
      {"bfind.s32 r, -4", 1},
      {"clz.b64 r, 1", 63},
      {"brev.b32 r, 3", 0xC0000000},
      {"fns.b32 r, 0xAA, 0, 3", 5},
      {"lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x96", 0x96},
      {"prmt.b32 r, 0x33221180, 0x77665544, 0x8170", 0xFF117780},
      {"prmt.b32.b4e r, 0x33221100, 0x77665544, 1", 0x66770011},
      {"szext.wrap.s32 r, 0x80, 8", 0xFFFFFF80},
      {"mov.b64 {a, b}, 0x100000002; mov.b64 d, {b, a}", 0x200000001},
  });
}

TEST_F(Instructions, OnFloatsRoundAsAsked) {
  expectAll({
      {"add.rn.f32 r, 0f3F800000, 0f33800000", 0x3F800000},
      {"add.rp.f32 r, 0f3F800000, 0f33800000", 0x3F800001},
      {"div.rz.f32 r, 1.0, 3.0", 0x3EAAAAAA},
      {"div.rz.f32 a, 1.0, 3.0; div.rn.f32 r, 1.0, 3.0", 0x3EAAAAAB},
      {"sqrt.rm.f64 d, 2.0", 0x3FF6A09E667F3BCC},
      {"fma.rn.f32 r, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"fma.rp.f32 r, 0f3F800001, 0f3F800001, 0.0", 0x3F800003},
      {"mul.f32 r, 0f00800000, 0.5", 0x00400000},
      {"mul.ftz.f32 r, 0f80800000, 0.5", 0x80000000},
      {"add.sat.f32 r, 0.75, 0.75", 0x3F800000},
      {"sub.f32 r, 0f7F800000, 0f7F800000", 0x7FFFFFFF},
      {"min.f32 r, 0.0, -0.0", 0x80000000},
      {"max.f32 r, 0f7FC00000, 1.0", 0x3F800000},
      {"max.NaN.f32 r, 1.0, 0f7FC00000", 0x7FFFFFFF},
      {"testp.subnormal.f32 p, 0f00000001", 1},
  });
}

TEST_F(Instructions, OnHalves) {
  expectAll({
      {"add.f16x2 r, 0x3C004000, 0x3C004000", 0x40004400},
      {"mul.f16 h, 0x0003, 0x3800", 0x0002},
      {"add.f16 h, 0x7BFF, 0x4C00", 0x7C00},
      {"fma.rn.bf16 h, 0x3F88, 0x3F88, 0x0D80", 0x3F91},  // A tiny addend breaks the product's tie.
      {"fma.rn.relu.f16 h, 0xBC00, 0x3C00, 0", 0},
      {"cvt.rz.f16.f32 h, 1e9", 0x7BFF},
      {"cvt.f32.f16 r, 0x0001", 0x33800000},
      {"cvt.rn.bf16x2.f32 r, 1.0, -2.0", 0x3F80C000},
      {"cvt.rn.f16.s32 h, -2049", 0xE800},
  });
}

TEST_F(Instructions, ThatConvert) {
  expectAll({
      {"cvt.s32.s8 r, 0x180", 0xFFFFFF80},
      {"cvt.u16.s8 r, 0x80", 0xFF80},
      {"cvt.sat.u8.s32 r, -5", 0},
      {"cvt.sat.s32.u64 r, -1", 0x7FFFFFFF},
      {"cvt.rni.s32.f32 r, 2.5", 2},
      {"cvt.rmi.s32.f64 r, -0.5", 0xFFFFFFFF},
      {"cvt.rzi.u64.f32 d, 1e30", ~0ULL},
      {"cvt.rzi.s32.f32 r, 0f7FC00000", 0},
      {"cvt.rzi.s32.f32 d, -1e30", 0xFFFFFFFF80000000},
      {"cvt.rn.f32.u32 r, -1", 0x4F800000},
      {"cvt.rn.f64.s8 d, 0xFF", 0xBFF0000000000000},
      {"cvt.rz.f32.u64 r, -1", 0x5F7FFFFF},
      {"cvt.rm.f32.s32 r, -16777217", 0xCB800001},
      {"cvt.rm.f32.u64 r, 0", 0},
      {"cvt.rm.f64.u64 d, 0", 0},
      {"cvt.rp.f32.f64 r, 0d3FF0000000000001", 0x3F800001},
  });
}

TEST_F(Instructions, OnNarrowFloats) {
  expectAll({
      {"cvt.rn.satfinite.e4m3x2.f32 h, 1e9, -1.0625", 0x7EB8},  // The largest value, and a tie.
      {"cvt.rn.satfinite.e4m3x2.f32 h, 0f7FC00000, 0.001953125", 0x7F01},
      {"cvt.rn.satfinite.relu.e5m2x2.f16x2 h, 0x7C00BC00", 0x7B00},
      {"cvt.rn.f16x2.e4m3x2 r, 0x7E81", 0x5F009800},
      {"cvt.rn.f16x2.e5m2x2 r, 0xFC3C", 0xFC003C00},
      {"cvt.rn.satfinite.e2m1x2.f32 h, 100.0, -0.5", 0x79},
      {"cvt.rna.tf32.f32 r, 0f3F801000", 0x3F802000},
      {"cvt.rn.tf32.f32 r, 0f3F801000", 0x3F800000},
      {"cvt.rn.satfinite.f16.f32 h, 0f7F800000", 0x7BFF},
      {"cvt.rp.f16.f32 h, -1e9", 0xFBFF},
      {"cvt.rp.bf16.f64 h, 1e-300", 1},
  });
}

TEST_F(Instructions, OnPairsAndTriples) {
  expectAll({
      {"add.u16x2 r, 0x0001FFFF, 0x00010002", 0x00020001},
      {"max.s16x2.relu r, 0xFFFF0003, 0xFFFE0005", 5},
      {"min.u16x2 r, 0xFFFF0003, 0x00010005", 0x00010003},
      {"mul.rn.f32x2 d, 0x4000000040400000, 0x4000000040000000", 0x4080000040C00000},
      {"max.f32 r, 1.0, 0.5, 2.0", 0x40000000},
      {"min.xorsign.abs.f32 r, -2.0, 1.0", 0xBF800000},
      {"ex2.approx.f32.ftz r, 1.0", 0x40000000},
  });
}

TEST_F(Instructions, OnVideoFields) {
  expectAll({
      {"vabsdiff4.u32.u32.u32.add r, 0x0A141EFF, 0x140A1E00, 1000", 1275},
      {"vadd4.u32.u32.u32.sat r, 0xFF010203, 0x01010101, 0", 0xFF020304},
      {"vsub2.s32.s32.s32.sat r.h1, 0x80000005, 0x00010001, 0x12345678", 0x80005678},
      {"mov.b32 a, 0x04030201; vmax4.u32.u32.u32 r, a.b0123, a.b4444, 0", 0x01020304},
      {"vavrg2.s32.s32.s32 r, 0xFFFD0001, 0x00000002, 0", 0xFFFE0002},
      {"vset4.s32.u32.lt r, 0xFF000102, 0x00000202, 0", 0x01000100},
      {"mov.b32 a, 0x00FF0000; vadd.s32.s32.u32.sat r.b1, a.b2, a.h1, 0x11111111", 0x11117F11},
      {"vshr.u32.u32.u32.clamp.add r, 0x80, 4, 1", 9},
      {"vshl.u32.u32.u32.wrap r, 1, 33", 2},
      {"vmin.s32.s32.s32.max r, -7, 3, -5", 0xFFFFFFFB},
  });
}

TEST_F(Instructions, OnWideScalarsAndVectorsOfAtomics) {
  expectAll({
      {".reg .b128 w; mov.b128 w, {5, 6}; st.shared.b128 [wide], w; ld.shared.u64 d, [wide+8]", 6},
      {".reg .b128 w, v, z; mov.b128 z, {0, 0}; mov.b128 v, {1, 2}; atom.shared.cas.b128 w, [wide], z, v;"
       "mov.b128 v, {3, 4}; atom.shared.cas.b128 w, [wide], z, v; mov.b128 {x, d}, w",
       2},
      {"cvta.shared.u64 x, wide; red.v2.f32.add [x], {1.0, 2.0}; bar.sync 0; ld.shared.b32 r, [wide+4]", 0x42840000},
  });
}

TEST_F(Instructions, ThatGrowTheStack) {
  expectAll({
      {"alloca.u64 x, 20, 16; alloca.u64 y, 4, 16; sub.u64 d, y, x", 32},
      {"stacksave.u64 d; alloca.u64 x, 8; st.local.u32 [x], 7; stackrestore.u64 d; alloca.u64 y, 8; ld.local.u64 d, "
       "[y]",
       7},
  });
}

TEST_F(Instructions, OnMbarriers) {
  const std::string start =
      "setp.eq.u32 q, %tid.x, 0; @q mbarrier.init.shared.b64 [common], 34; bar.sync 0;"
      "mbarrier.arrive.shared.b64 x, [common]; bar.sync 0;";
  const std::string last = "@q mbarrier.arrive.expect_tx.shared.b64 _, [common], 16; bar.sync 0;";
  const std::string bytes = "@q mbarrier.complete_tx.shared.b64 [common], 16; bar.sync 0;";
  expectAll({
      {start + "mbarrier.test_wait.shared.b64 p, [common], x", 0},
      {start + "mbarrier.try_wait.parity.shared.b64 p, [common], 1", 1},
      {start + last + "mbarrier.test_wait.shared.b64 p, [common], x", 0},
      {start + last + bytes + "mbarrier.test_wait.shared.b64 p, [common], x", 1},
      {start + bytes + last + "mbarrier.try_wait.parity.shared.b64 p, [common], 0", 1},
      {start + "@q mbarrier.arrive_drop.shared.b64 _, [common]; bar.sync 0; mbarrier.arrive.noComplete.shared.b64 x, "
               "[common], 0;"
               "mbarrier.pending_count.b64 r, x",
       33},
  });
}

TEST_F(Instructions, ThatCopyAsynchronouslyPadWithZeros) {
  const std::string start = "ld.param.u64 x, [out]; st.global.u64 [x+272], -1; st.shared.u64 [wide], -1;";
  const std::string end = "; cp.async.wait_all; ld.shared.u64 d, [wide]";
  expectAll({
      {start + "cp.async.ca.shared.global [wide], [x+272], 8, 3" + end, 0xFFFFFF},
      {start + "mov.pred q, 1; cp.async.ca.shared.global [wide], [0], 4, q" + end, 0xFFFFFFFF00000000},
  });
}

TEST_F(Instructions, ThatCompareAndBranch) {
  expectAll({
      {"setp.lt.u32 p, -1, 1", 0},
      {"setp.ne.f32 p, 0f7FC00000, 1.0", 0},
      {"setp.neu.f32 p, 0f7FC00000, 1.0", 1},
      {"setp.geu.f64 p, 1.0, 2.0", 0},
      {"setp.nan.f32 p, 1.0, 0f7FC00000", 1},
      {"setp.gt.f32 q|p, 0f7FC00000, 1.0", 1},
      {"setp.eq.s32 q|p, 1, 2", 1},
      {"setp.eq.s32 q, 1, 2; setp.eq.and.s32 p, 1, 1, !q", 1},
      {"set.gt.f32.s32 r, 2, 1", 0x3F800000},
      {"slct.u32.f32 r, 7, 9, -0.0", 7},
      {"T: .branchtargets A, B; brx.idx 1, T; A: add.u32 r, r, 1; B: add.u32 r, r, 2", 2},
      {"{ bra L; add.u32 r, r, 1; L: } { bra L; add.u32 r, r, 2; L: add.u32 r, r, 4; }", 4},
  });
}

TEST_F(Instructions, KeepValuesThatALoopCarriesWhileOthersShareRegisters) {
  const std::string start = ".reg .b32 %t<9>; mov.u32 %t0, 5; L:";
  const std::string end =
      "mov.u32 %t2, 100; mov.u32 %t3, 100; sub.u32 %t4, %t2, %t3; add.u32 r, r, %t4;"
      "add.u16 h, h, 1; setp.lt.u16 q, h, 3; @q bra L; mov.b16 h, 0";
  expectAll({
      {start + "add.u32 r, r, %t0;" + end, 15},
      {start + "setp.eq.u16 q, h, 0; @q mov.u32 %t1, 7; add.u32 r, r, %t1;" + end, 21},
      {start + "setp.ne.u16 q, h, 0; @q bra M; mov.u32 %t1, 7; M: add.u32 r, r, %t1;" + end, 21},
  });
}

TEST_F(Instructions, OnMemory) {
  expectAll({
      {"st.local.v2.u32 [cell], {0x80, 2}; ld.local.s8 r, [cell]", 0xFFFFFF80},
      {"cvta.local.u64 x, cell; st.u32 [x+4], 9; ld.local.v2.u32 {_, r}, [cell]", 9},
      {"cvta.shared.u64 x, common; isspacep.shared p, x", 1},
      {"red.shared.add.f32 [common], 0.5; bar.sync 0; ld.shared.b32 r, [common]", 0x41840000},
      {"atom.shared.inc.u32 a, [common], 9; bar.sync 0; ld.shared.b32 r, [common]", 3},
      {"red.shared.min.s32 [common], -4; bar.sync 0; ld.shared.b32 r, [common]", 0xFFFFFFFC},
  });
}

TEST_F(Instructions, AcrossAWarp) {
  expectAll(
      {
          {"shfl.sync.up.b32 r, %laneid, 2, 0, -1", 3},
          {"shfl.sync.idx.b32 r, %laneid, 3, 0x1C1F, -1", 7},
          {"setp.lt.u32 q, %laneid, 4; vote.sync.ballot.b32 r, !q, -1", 0xFFFFFFF0},
          {"shr.u32 a, %laneid, 2; match.any.sync.b32 r, a, -1", 0xF0},
          {"redux.sync.add.u32 r, %laneid, -1", 496},
          {"setp.lt.u32 q, %laneid, 8; @!q bra L; activemask.b32 r; L:", 0xFF},
          {"setp.lt.u32 q, %laneid, 8; @!q bra L; mov.u32 a, 1; L: activemask.b32 r", 0xFFFFFFFF},
          {"mul.lo.u32 a, %laneid, 0x20002; add.u32 a, a, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 r, a",
           0x00190011},
          {"mov.u32 r, %lanemask_lt", 0x1F},
      },
      {5});
}

}  // namespace
}  // namespace fargpu::soft
