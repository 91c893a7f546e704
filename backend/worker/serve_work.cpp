#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

CuResult<std::vector<CUlaunchAttribute>> readAttributes(capnp::Data::Reader data) {
  std::vector<CUlaunchAttribute> attributes(data.size() / sizeof(CUlaunchAttribute));
  if (data.size() % sizeof(CUlaunchAttribute) != 0) throw wire::Malformed("a launch attribute is cut short");
  copyBytes(attributes.data(), bytesAt(data.begin(), data.size()));
  for (const CUlaunchAttribute& each : attributes) {
    if (!wire::isPlainLaunchAttribute(loadAt<unsigned>(&each.id))) return CUDA_ERROR_INVALID_VALUE;
  }
  return attributes;
}

}  // namespace

// The arguments reach the driver the way that the program passed them.
CUresult serve::launch(Job& job) {
  const auto in = job.body<wire::Launch>();
  FARGPU_LET(stream, job.stream());
  FARGPU_LET(attributes, readAttributes(in.getAttributes()));
  const std::optional<Object> function = job.object(in.getFunction());
  if (!function || !wire::accepts<CUfunction>(function->kind)) return CUDA_ERROR_INVALID_HANDLE;

  std::size_t size = job.header().payloadBytes;
  if (size > wire::kMaxArgumentBytes || (!in.getAsBuffer() && size < function->layout->bytes))
    return CUDA_ERROR_INVALID_VALUE;
  auto* bytes = const_cast<std::byte*>(job.nextPayload().data());
  std::array<void*, 5> buffer = {CU_LAUNCH_PARAM_BUFFER_POINTER, bytes, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                 CU_LAUNCH_PARAM_END};
  thread_local std::vector<void*> pointers;
  pointers.clear();
  if (!in.getAsBuffer()) {
    for (const std::uint32_t offset : function->layout->offsets) pointers.push_back(bytes + offset);
  }
  void** parameters = pointers.empty() ? nullptr : pointers.data();
  void** extra = in.getAsBuffer() ? buffer.data() : nullptr;

  const auto handle = static_cast<CUfunction>(function->handle);
  const CUlaunchConfig config{in.getGridX(),
                              in.getGridY(),
                              in.getGridZ(),
                              in.getBlockX(),
                              in.getBlockY(),
                              in.getBlockZ(),
                              in.getSharedBytes(),
                              stream,
                              attributes.empty() ? nullptr : attributes.data(),
                              static_cast<unsigned>(attributes.size())};
  return job.driver().cuLaunchKernelEx(&config, handle, parameters, extra);
}

CUresult serve::record(Job& job) {
  const auto in = job.body<wire::Record>();
  FARGPU_LET(stream, job.stream());
  FARGPU_LET(event, job.find<CUevent>(in.getEvent()));
  return job.session().completions.record(job.header(), in.getEvent(), event, stream, in.getFlags());
}

}  // namespace fargpu::worker
