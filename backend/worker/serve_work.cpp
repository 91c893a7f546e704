#include "backend/worker/arguments.h"
#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

CUlaunchConfig configOf(wire::Launch::Reader in, CUstream stream) {
  return {in.getGridX(),  in.getGridY(),  in.getGridZ(),       in.getBlockX(),
          in.getBlockY(), in.getBlockZ(), in.getSharedBytes(), stream};
}

CUresult launchOrAsk(Job& job, wire::Launch::Reader in, const CUlaunchConfig& config) {
  const Driver& driver = job.driver();
  if (in.getPurpose() == wire::Launch::Purpose::RUN) {
    if (job.header().payloadBytes > wire::kMaxArgumentBytes) return CUDA_ERROR_INVALID_VALUE;
    thread_local Arguments arguments;
    FARGPU_LET(kernel, arguments.bind(job, in.getFunction(), job.nextPayload(), in.getAsBuffer()));
    return driver.cuLaunchKernelEx(&config, static_cast<CUfunction>(kernel.handle), arguments.parameters(),
                                   arguments.extra());
  }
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

CUresult serve::record(Job& job) {
  const auto in = job.body<wire::Record>();
  FARGPU_LET(stream, job.stream());
  FARGPU_LET(event, job.find<CUevent>(in.getEvent()));
  return job.session().completions.record(job.ownersHeader(), in.getEvent(), event, stream, in.getFlags(),
                                          !in.getUnwatched());
}

}  // namespace fargpu::worker
