#include "backend/worker/device_mover.h"

namespace fargpu::worker {
namespace {

constexpr unsigned kMergeThreads = 128;

// A running kernel may be writing the bytes in between, so a copy will not do. Each thread takes 8 bytes of `from` and
// one of `mask`, and stores the bytes whose bits are set.
constexpr char kMergeKernel[] = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry merge(.param .u64 to, .param .u64 from, .param .u64 mask, .param .u32 words) {
  .reg .pred %p;
  .reg .b32 %i, %n, %t, %bits;
  .reg .b64 %at, %offset, %word;
  mov.u32 %i, %ctaid.x;
  mov.u32 %n, %ntid.x;
  mov.u32 %t, %tid.x;
  mad.lo.u32 %i, %i, %n, %t;
  ld.param.u32 %n, [words];
  setp.ge.u32 %p, %i, %n;
  @%p bra done;
  cvt.u64.u32 %offset, %i;
  ld.param.u64 %at, [mask];
  add.u64 %at, %at, %offset;
  ld.u8 %bits, [%at];
  shl.b64 %offset, %offset, 3;
  ld.param.u64 %at, [from];
  add.u64 %at, %at, %offset;
  ld.u64 %word, [%at];
  ld.param.u64 %at, [to];
  add.u64 %at, %at, %offset;
next:
  setp.eq.u32 %p, %bits, 0;
  @%p bra done;
  and.b32 %t, %bits, 1;
  setp.ne.u32 %p, %t, 0;
  @%p st.u8 [%at], %word;
  shr.u32 %bits, %bits, 1;
  shr.u64 %word, %word, 8;
  add.u64 %at, %at, 1;
  bra next;
done:
  ret;
}
)";

}  // namespace

CuResult<DeviceMover> DeviceMover::create(const Driver& driver) {
  DeviceMover mover(driver);
  CUmodule module = nullptr;
  int least = 0, greatest = 0;
  FARGPU_CHECK(driver.cuCtxGetStreamPriorityRange(&least, &greatest));
  FARGPU_CHECK(driver.cuMemHostAlloc(&mover.scratch_, kScratchBytes, CU_MEMHOSTALLOC_DEVICEMAP));
  FARGPU_CHECK(driver.cuStreamCreateWithPriority(&mover.stream_, CU_STREAM_NON_BLOCKING, greatest));
  FARGPU_CHECK(driver.cuModuleLoadData(&module, kMergeKernel));
  FARGPU_CHECK(driver.cuModuleGetFunction(&mover.merge_, module, "merge"));
  return mover;
}

CUresult DeviceMover::zero(wire::Span span) const {
  FARGPU_CHECK(driver_->cuMemsetD8Async(span.address, 0, span.size, stream_));
  return driver_->cuStreamSynchronize(stream_);
}

CuResult<const std::byte*> DeviceMover::read(wire::Span span) const {
  FARGPU_CHECK(driver_->cuMemcpyDtoHAsync_v2(scratch_, span.address, span.size, stream_));
  FARGPU_CHECK(driver_->cuStreamSynchronize(stream_));
  return static_cast<const std::byte*>(scratch_);
}

CUresult DeviceMover::apply(Bytes patch, std::span<const wire::Run> runs) const {
  copyBytes(scratch_, patch);
  const auto staged = [&](Bytes part) { return static_cast<std::byte*>(scratch_) + (part.data() - patch.data()); };
  for (wire::Run run : runs) {
    std::byte* from = staged(run.bytes);
    if (run.mask.empty()) {
      FARGPU_CHECK(driver_->cuMemcpyHtoDAsync_v2(run.address, from, run.bytes.size(), stream_));
      continue;
    }
    std::byte* mask = staged(run.mask);
    auto words = static_cast<unsigned>(wire::padded(run.bytes.size()) / 8);
    std::array<void*, 4> arguments{&run.address, &from, &mask, &words};
    const CUlaunchConfig config{(words + kMergeThreads - 1) / kMergeThreads, 1, 1, kMergeThreads, 1, 1, 0, stream_};
    FARGPU_CHECK(driver_->cuLaunchKernelEx(&config, merge_, arguments.data(), nullptr));
  }
  return driver_->cuStreamSynchronize(stream_);
}

}  // namespace fargpu::worker
