#include "backend/worker/arguments.h"
#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

CUlaunchConfig configOf(wire::Launch::Reader in, CUstream stream) {
  return {in.getGridX(),  in.getGridY(),  in.getGridZ(),       in.getBlockX(),
          in.getBlockY(), in.getBlockZ(), in.getSharedBytes(), stream};
}

CUresult runKernel(Job& job, wire::Id function, bool asBuffer, const CUlaunchConfig& config) {
  if (job.header().payloadBytes > wire::kMaxArgumentBytes) return CUDA_ERROR_INVALID_VALUE;
  thread_local Arguments arguments;
  FARGPU_LET(kernel, arguments.bind(job, function, job.nextPayload(), asBuffer));
  if (job.header().has(wire::RequestHeader::kWaited))  // As a kernel's first launch is.
    FARGPU_CHECK(job.countStack(kernel.kind, kernel.handle));
  return job.driver().cuLaunchKernelEx(&config, static_cast<CUfunction>(kernel.handle), arguments.parameters(),
                                       arguments.extra());
}

CUresult launchOrAsk(Job& job, wire::Launch::Reader in, const CUlaunchConfig& config) {
  if (in.getPurpose() == wire::Launch::Purpose::RUN) return runKernel(job, in.getFunction(), in.getAsBuffer(), config);
  const Driver& driver = job.driver();
  FARGPU_LET(function, job.find<CUfunction>(in.getFunction()));
  int answer = 0;
  FARGPU_CHECK(in.getPurpose() == wire::Launch::Purpose::COUNT_CLUSTERS
                   ? driver.cuOccupancyMaxActiveClusters(&answer, function, &config)
                   : driver.cuOccupancyMaxPotentialClusterSize(&answer, function, &config));
  job.reply<wire::LaunchResult>().setAnswer(answer);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult serve::launch(Job& job) {
  const auto in = job.body<wire::Launch>();
  FARGPU_LET(stream, job.stream());
  CUlaunchConfig config = configOf(in, stream);
  if (!in.hasAttributes()) return launchOrAsk(job, in, config);
  FARGPU_LET(attributes, job.input<CUlaunchAttribute>(in.getAttributes()));
  config.attrs = attributes.as();
  config.numAttrs = attributes.list.size();
  return launchOrAsk(job, in, config);
}

CUresult serve::plainLaunch(Job& job) {
  const auto in = job.plainBody<wire::PlainLaunch>();
  FARGPU_LET(stream, job.stream());
  return runKernel(job, in.function, in.asBuffer != 0,
                   {in.grid[0], in.grid[1], in.grid[2], in.block[0], in.block[1], in.block[2], in.sharedBytes, stream});
}

CUresult serve::launchTogether(Job& job) {
  const auto in = job.body<wire::LaunchTogether>();
  if (in.getParts().size() > kMaxGpus) return CUDA_ERROR_INVALID_VALUE;
  std::deque<Arguments> arguments;
  std::vector<CUDA_LAUNCH_PARAMS> launches;
  for (const auto part : in.getParts()) {
    FARGPU_LET(stream, job.find<CUstream>(part.getStream()));
    FARGPU_LET(kernel, arguments.emplace_back().bind(job, part.getLaunch().getFunction(),
                                                     wire::asBytes(part.getArguments()), false));
    const CUlaunchConfig each = configOf(part.getLaunch(), stream);
    launches.push_back({static_cast<CUfunction>(kernel.handle), each.gridDimX, each.gridDimY, each.gridDimZ,
                        each.blockDimX, each.blockDimY, each.blockDimZ, each.sharedMemBytes, stream,
                        arguments.back().parameters()});
  }
  return job.driver().cuLaunchCooperativeKernelMultiDevice(launches.data(), launches.size(), in.getFlags());
}

CUresult serve::finish(Job& job) {
  FARGPU_LET(stream, job.stream());
  FARGPU_CHECK(job.driver().cuStreamSynchronize(stream));
  job.session().reserves.tryRecount();
  return CUDA_SUCCESS;
}

CUresult serve::record(Job& job) {
  const auto in = job.body<wire::Record>();
  FARGPU_LET(stream, job.stream());
  FARGPU_LET(event, job.find<CUevent>(in.getEvent()));
  return job.session().completions.record(job.ownersHeader(), in, event, stream);
}

}  // namespace fargpu::worker
