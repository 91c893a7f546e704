#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"
#include "driver-shim/core/values.h"
#include "driver-shim/cuda/arguments.h"

namespace fargpu::shim {
namespace {

CuResult<Arguments> fromBuffer(void** extra) {
  const void* buffer = nullptr;
  const std::size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = extra[1];
    } else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const std::size_t*>(extra[1]);
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  if (size == nullptr || *size == 0) return Arguments{{}, true};
  if (buffer == nullptr || *size > wire::kMaxArgumentBytes) return CUDA_ERROR_INVALID_VALUE;
  return Arguments{bytesAt(buffer, *size), true};
}

CuResult<Arguments> collect(Call& call, const Code& code, void** kernelParams, void** extra) {
  if (extra != nullptr) return kernelParams == nullptr ? fromBuffer(extra) : CUDA_ERROR_INVALID_VALUE;
  if (kernelParams == nullptr && !code.parameters.empty()) return CUDA_ERROR_INVALID_VALUE;
  std::vector<std::byte>& packed = call.thread().arguments;
  packed.assign(code.argumentBytes, {});
  for (std::size_t i = 0; i < code.parameters.size(); ++i) {
    if (kernelParams[i] == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const auto [offset, size] = code.parameters[i];
    if (size == 8) {  // These two become plain moves.
      std::memcpy(packed.data() + offset, kernelParams[i], 8);
    } else if (size == 4) {
      std::memcpy(packed.data() + offset, kernelParams[i], 4);
    } else {
      copyBytes(packed.data() + offset, bytesAt(kernelParams[i], size));
    }
  }
  return Arguments{packed};
}

// The rest of the union is whatever lay on the caller's stack, and must not make equal launches differ.
std::size_t valueBytes(CUlaunchAttributeID id) {
  switch (id) {
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      return offsetof(CUaccessPolicyWindow, missProp) + sizeof(CUaccessProperty);
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
      return sizeof(CUlaunchAttributeValue::clusterDim);
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
      return sizeof(CUlaunchAttributeValue::programmaticEvent);
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
      return sizeof(void*) + sizeof(int);
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
      return sizeof(CUlaunchMemSyncDomainMap);
    default:
      return sizeof(int);
  }
}

CuResult<std::vector<CUlaunchAttribute>> cleanAttributes(Call& call, const CUlaunchConfig& config) {
  if (config.numAttrs > wire::kMaxLaunchAttributes || (config.numAttrs > 0 && config.attrs == nullptr)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::vector<CUlaunchAttribute> attributes;
  for (const CUlaunchAttribute& given : std::span(config.attrs, config.numAttrs)) {
    if (given.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
    attributes.push_back({.id = given.id});
    copyBytes(&attributes.back().value, bytesAt(&given.value, valueBytes(given.id)));
  }
  return attributes.empty() ? attributes : takeValues<CUlaunchAttribute>(call, attributes.data(), attributes.size());
}

CUresult checkGrid(const Device& device, const CUlaunchConfig& config) {
  const auto fits = [&](unsigned size, CUdevice_attribute limit) {
    return size > 0 && size <= static_cast<unsigned>(device.attribute(limit));
  };
  return fits(config.gridDimX, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X) &&
                 fits(config.gridDimY, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y) &&
                 fits(config.gridDimZ, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

// All that decides whether the driver accepts a launch. The grid counts only as far as an attribute constrains it.
void describeShape(std::string& shape, const Code::PlainShape& plain, const CUlaunchConfig& config,
                   std::span<const CUlaunchAttribute> attributes) {
  const auto append = [&](const auto& value) { shape.append(reinterpret_cast<const char*>(&value), sizeof value); };
  shape.clear();
  append(plain);
  for (const CUlaunchAttribute& attribute : attributes) {
    append(attribute);
    std::array grid{config.gridDimX, config.gridDimY, config.gridDimZ};
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      const auto cluster = attribute.value.clusterDim;
      append(std::array{grid[0] % std::max(cluster.x, 1U), grid[1] % std::max(cluster.y, 1U),
                        grid[2] % std::max(cluster.z, 1U)});
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative != 0) {
      append(grid);
    }
  }
}

// A launch records these itself, so only the driver can say when they have happened.
void noteEvents(Call& call, const Stream& stream, const CUlaunchConfig& config) {
  for (CUlaunchAttribute attribute : std::span(config.attrs, config.numAttrs)) {
    const CUevent* handle = wire::eventIn(attribute);
    const Ref<Event> event = handle != nullptr ? call.client().find<CUevent>(idOf(*handle)) : nullptr;
    if (!event) continue;
    event->external = call.waits = true;
    event->capture = stream.capture() != nullptr ? stream.lastCapture : nullptr;
  }
}

void describeLaunch(wire::Launch::Builder body, const Function& function, const CUlaunchConfig& config,
                    const std::vector<CUlaunchAttribute>& attributes) {
  body.setFunction(function.id);
  body.setGridX(config.gridDimX);
  body.setGridY(config.gridDimY);
  body.setGridZ(config.gridDimZ);
  body.setBlockX(config.blockDimX);
  body.setBlockY(config.blockDimY);
  body.setBlockZ(config.blockDimZ);
  body.setSharedBytes(config.sharedMemBytes);
  if (!attributes.empty()) body.setAttributes(dataOf(attributes));
}

// A library's kernel is asked about in the context of the configuration's stream.
CUresult askOfClusters(Call& call, int* answer, CUfunction handle, const CUlaunchConfig* config,
                       wire::Launch::Purpose purpose) {
  FARGPU_LET(stream, call.stream(config != nullptr ? config->hStream : nullptr));
  FARGPU_LET(function, call.find(handle));
  if (answer == nullptr || config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(attributes, cleanAttributes(call, *config));
  Request request(call, wire::Message::LAUNCH);
  auto body = request.body<wire::Launch>();
  describeLaunch(body, *function, *config, attributes);
  body.setPurpose(purpose);
  request.uses(function);
  FARGPU_CHECK(call.within(*stream->context, [&] { return request.askOnce(); }));
  return store(answer, request.reply<wire::LaunchResult>().getAnswer());
}

}  // namespace

CuResult<Arguments> collectArguments(Call& call, const Code& code, void** kernelParams, void** extra) {
  FARGPU_LET(arguments, collect(call, code, kernelParams, extra));
  if (call.client().memory.hasPinned()) FARGPU_CHECK(call.client().mirrors.expose(call, arguments.bytes));
  return arguments;
}

// The first launch of each shape waits, so that a bad one fails here, as it would on a local GPU.
CUresult front::cuLaunchKernelEx(Call& call, const CUlaunchConfig* config, CUfunction f, void** kernelParams,
                                 void** extra) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(stream, call.stream(config->hStream));
  FARGPU_LET(function, call.find(f));
  const Context& context = *stream->context;
  Code& code = *function->code;
  if (function->context && function->context->id != context.ownerId()) return CUDA_ERROR_INVALID_HANDLE;
  FARGPU_CHECK(checkGrid(call.client().devices[context.device], *config));
  FARGPU_LET(arguments, collectArguments(call, code, kernelParams, extra));
  FARGPU_LET(attributes, cleanAttributes(call, *config));
  noteEvents(call, *stream, *config);
  if (stream->capture() == nullptr) FARGPU_CHECK(call.client().mirrors.beforeWork(call));

  const wire::PlainLaunch plain{function->id,
                                {config->gridDimX, config->gridDimY, config->gridDimZ},
                                {config->blockDimX, config->blockDimY, config->blockDimZ},
                                config->sharedMemBytes,
                                arguments.asBuffer};
  const bool isPlain = attributes.empty() && plain.sharedBytes == config->sharedMemBytes;
  Request request(call, isPlain ? wire::Message::PLAIN_LAUNCH : wire::Message::LAUNCH, arguments.bytes);
  request.uses(stream);
  if (isPlain) {
    request.setBody(bytesOf(plain));
  } else {
    auto body = request.body<wire::Launch>();
    describeLaunch(body, *function, *config, attributes);
    body.setAsBuffer(arguments.asBuffer);
  }

  const Code::PlainShape plainShape{
      function->id,      context.id,        context.revision,       config->blockDimX,
      config->blockDimY, config->blockDimZ, config->sharedMemBytes, static_cast<unsigned>(arguments.bytes.size())};
  if (isPlain && code.lastProven == plainShape) {
    FARGPU_CHECK(request.queue());
  } else {
    std::string& shape = call.thread().launchShape;
    describeShape(shape, plainShape, *config, attributes);
    const std::uint64_t revision = code.revision;
    FARGPU_CHECK(code.provenShapes.contains(shape) ? request.queue() : request.ask());
    if (code.prove(shape, revision) && isPlain) code.lastProven = plainShape;
  }
  return call.client().launchBlocking && stream->capture() == nullptr ? awaitStream(call, config->hStream)
                                                                      : CUDA_SUCCESS;
}

CUresult front::cuLaunchKernel(Call& call, CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                               unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                               CUstream hStream, void** kernelParams, void** extra) {
  const CUlaunchConfig config{gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream};
  return cuLaunchKernelEx(call, &config, f, kernelParams, extra);
}

CUresult front::cuLaunchCooperativeKernel(Call& call, CUfunction f, unsigned gridDimX, unsigned gridDimY,
                                          unsigned gridDimZ, unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                                          unsigned sharedMemBytes, CUstream hStream, void** kernelParams) {
  CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE};  // This zeroes the whole union.
  cooperative.value.cooperative = 1;
  const CUlaunchConfig config{gridDimX,  gridDimY,       gridDimZ, blockDimX,    blockDimY,
                              blockDimZ, sharedMemBytes, hStream,  &cooperative, 1};
  return cuLaunchKernelEx(call, &config, f, kernelParams, nullptr);
}

CUresult front::cuLaunchCooperativeKernelMultiDevice(Call& call, CUDA_LAUNCH_PARAMS* launches, unsigned count,
                                                     unsigned flags) {
  if (launches == nullptr || count == 0 || count > call.client().devices.size()) return CUDA_ERROR_INVALID_VALUE;
  struct Part {
    Ref<Stream> stream;
    Ref<Function> function;
    std::vector<std::byte> arguments;
  };
  std::vector<Part> parts;
  std::size_t bytes = 0;
  for (const CUDA_LAUNCH_PARAMS& each : std::span(launches, count)) {
    FARGPU_LET(stream, call.find(each.hStream));
    FARGPU_LET(function, call.find(each.function));
    FARGPU_LET(arguments, collectArguments(call, *function->code, each.kernelParams, nullptr));
    parts.push_back({stream, function, {arguments.bytes.begin(), arguments.bytes.end()}});
    stream->context->entangled = true;  // One request cannot name all of the streams.
    bytes += arguments.bytes.size();
  }
  if (bytes > wire::kMaxBody / 2)
    return unsupported("a launch on several devices with 96 KiB of arguments", "pass fewer");
  FARGPU_CHECK(call.client().mirrors.beforeWork(call));

  Request request(call, wire::Message::LAUNCH_TOGETHER);
  auto body = request.body<wire::LaunchTogether>();
  body.setFlags(flags);
  auto list = body.initParts(count);
  for (unsigned i = 0; i < count; ++i) {
    const CUDA_LAUNCH_PARAMS& each = launches[i];
    describeLaunch(list[i].initLaunch(), *parts[i].function,
                   {each.gridDimX, each.gridDimY, each.gridDimZ, each.blockDimX, each.blockDimY, each.blockDimZ,
                    each.sharedMemBytes},
                   {});
    list[i].setStream(request.uses(parts[i].stream));
    list[i].setArguments(dataOf(parts[i].arguments));
  }
  request.barrierForEveryContext();
  return request.ask();
}

CUresult front::cuOccupancyMaxActiveClusters(Call& call, int* numClusters, CUfunction func,
                                             const CUlaunchConfig* config) {
  return askOfClusters(call, numClusters, func, config, wire::Launch::Purpose::COUNT_CLUSTERS);
}

CUresult front::cuOccupancyMaxPotentialClusterSize(Call& call, int* clusterSize, CUfunction func,
                                                   const CUlaunchConfig* config) {
  return askOfClusters(call, clusterSize, func, config, wire::Launch::Purpose::FIND_CLUSTER_SIZE);
}

CUresult front::cuParamSetv(Call& call, CUfunction hfunc, int offset, void* ptr, unsigned numbytes) {
  FARGPU_CHECK(remote::cuParamSetv(call, hfunc, offset, ptr, numbytes));
  return call.client().mirrors.expose(call, bytesAt(ptr, numbytes));
}

}  // namespace fargpu::shim
