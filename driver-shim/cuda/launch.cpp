#include <fmt/core.h>

#include "api/entries.h"
#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

constexpr std::size_t kMaxProvenLaunches = 4096;  // For each kernel.

struct Arguments {
  Bytes bytes;
  bool asBuffer = false;
};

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
    copyBytes(packed.data() + code.parameters[i].offset, bytesAt(kernelParams[i], code.parameters[i].size));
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
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
      return sizeof(CUlaunchMemSyncDomainMap);
    default:
      return sizeof(int);
  }
}

CuResult<std::vector<CUlaunchAttribute>> cleanAttributes(const CUlaunchConfig& config) {
  if (config.numAttrs > wire::kMaxLaunchAttributes || (config.numAttrs > 0 && config.attrs == nullptr)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::vector<CUlaunchAttribute> attributes;
  for (const CUlaunchAttribute& given : std::span(config.attrs, config.numAttrs)) {
    if (given.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
    if (!wire::isPlainLaunchAttribute(given.id)) {
      return unsupported(fmt::format("launch attribute {}", static_cast<int>(given.id)), "launch without it");
    }
    attributes.push_back({.id = given.id});
    copyBytes(&attributes.back().value, bytesAt(&given.value, valueBytes(given.id)));
  }
  return attributes;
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
void describeShape(std::string& shape, const Function& function, const Context& context, const CUlaunchConfig& config,
                   const Arguments& arguments, std::span<const CUlaunchAttribute> attributes) {
  const auto append = [&](const auto& value) { shape.append(reinterpret_cast<const char*>(&value), sizeof value); };
  shape.clear();
  append(std::array{function.id, context.id, context.revision, config.blockDimX, config.blockDimY, config.blockDimZ,
                    config.sharedMemBytes, static_cast<unsigned>(arguments.bytes.size())});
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

}  // namespace

// The first launch of each shape waits, so that a bad one fails here, as it would on a local GPU.
CUresult front::cuLaunchKernelEx(Call& call, const CUlaunchConfig* config, CUfunction f, void** kernelParams,
                                 void** extra) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(stream, call.stream(config->hStream));
  FARGPU_LET(function, call.find(f));
  const Context& context = *stream->context;
  Code& code = *function->code;
  if (function->context && function->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  FARGPU_CHECK(checkGrid(call.client().devices[context.device], *config));
  FARGPU_LET(arguments, collect(call, code, kernelParams, extra));
  FARGPU_LET(attributes, cleanAttributes(*config));

  Request request(call, wire::Message::LAUNCH, arguments.bytes);
  auto body = request.body<wire::Launch>();
  request.uses(stream);
  body.setFunction(function->id);
  body.setGridX(config->gridDimX);
  body.setGridY(config->gridDimY);
  body.setGridZ(config->gridDimZ);
  body.setBlockX(config->blockDimX);
  body.setBlockY(config->blockDimY);
  body.setBlockZ(config->blockDimZ);
  body.setSharedBytes(config->sharedMemBytes);
  body.setAsBuffer(arguments.asBuffer);
  if (!attributes.empty()) body.setAttributes(kj::arrayPtr(attributes.data(), attributes.size()).asBytes());

  std::string& shape = call.thread().launchShape;
  describeShape(shape, *function, context, *config, arguments, attributes);
  if (code.provenLaunches.contains(shape)) {
    FARGPU_CHECK(request.queue());
  } else {
    const std::uint64_t revision = code.revision;
    FARGPU_CHECK(request.ask());
    if (code.provenLaunches.size() >= kMaxProvenLaunches) code.provenLaunches.clear();
    if (code.revision == revision) code.provenLaunches.insert(shape);
  }
  return call.client().launchBlocking ? cuStreamSynchronize(call, config->hStream) : CUDA_SUCCESS;
}

CUresult front::cuLaunchKernel(Call& call, CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                               unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                               CUstream hStream, void** kernelParams, void** extra) {
  const CUlaunchConfig config{gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream};
  return cuLaunchKernelEx(call, &config, f, kernelParams, extra);
}

}  // namespace fargpu::shim
