#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "backend/worker/arguments.h"
#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

// A node's parameters, with every pointer in them replaced by one of ours.
class NodeParameters {
 public:
  CUresult read(Job& job, wire::NodeParameters::Reader in) {
    const auto given = wire::fromData<CUgraphNodeParams>(in.getRecord());
    FARGPU_LET(record, job.input<CUgraphNodeParams>(in.getRecord()));
    node = *record;
    const Bytes array = wire::asBytes(in.getArray());
    if (node.type == CU_GRAPH_NODE_TYPE_KERNEL) {
      const void* named = given.kernel.func != nullptr ? static_cast<void*>(given.kernel.func) : given.kernel.kern;
      FARGPU_LET(kernel, arguments_.bind(job, reinterpret_cast<std::uintptr_t>(named), array, in.getAsBuffer()));
      if (job.header().has(wire::RequestHeader::kWaited)) FARGPU_CHECK(job.countStack(kernel.kind, kernel.handle));
      const bool bare = kernel.kind == wire::ObjectKind::kKernel;
      node.kernel.func = bare ? nullptr : static_cast<CUfunction>(kernel.handle);
      node.kernel.kern = bare ? static_cast<CUkernel>(kernel.handle) : nullptr;
      node.kernel.kernelParams = arguments_.parameters();
      node.kernel.extra = arguments_.extra();
    } else if (node.type == CU_GRAPH_NODE_TYPE_HOST) {
      node.host.fn = Gates::hold;
    } else if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
      node.alloc.accessDescs = array.empty() ? nullptr : reinterpret_cast<const CUmemAccessDesc*>(array.data());
      node.alloc.accessDescCount = array.size() / sizeof(CUmemAccessDesc);
      FARGPU_TRY(job.count(node.alloc.bytesize, node.alloc.poolProps.location.id));
      FARGPU_LET(gpu, job.gpu(node.alloc.poolProps.location.id));
      job.session().reserves.watchGraphs(node.alloc.poolProps.location.id, gpu->usage);
    } else if (node.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
      node.memOp.paramArray = reinterpret_cast<CUstreamBatchMemOpParams*>(const_cast<std::byte*>(array.data()));
      node.memOp.count = array.size() / sizeof(CUstreamBatchMemOpParams);
    } else if (node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
      node.conditional.phGraph_out = nullptr;
    }
    return CUDA_SUCCESS;
  }

  CUgraphNodeParams node{};

 private:
  Arguments arguments_;
};

template <typename T>
Values<T> valuesAt(const T* start, std::size_t count) {
  Values<T> values(true, start != nullptr ? count : 0);
  std::copy_n(start, values.list.size(), values.list.begin());
  return values;
}

CUresult addNode(Job& job, wire::SetNode::Reader in, CUgraphNodeParams& node) {
  FARGPU_LET(graph, job.find<CUgraph>(in.getGraph()));
  FARGPU_LET(dependencies, job.input<CUgraphNode>(in.getDependencies()));
  const std::size_t count = dependencies.list.size();
  FARGPU_LET(edges, job.input<CUgraphEdgeData>(in.getEdges().size() > 0, in.getEdges(), count, Presence::kOptional));
  FARGPU_CHECK(job.checkRoomForHandle());
  CUgraphNode added = nullptr;
  FARGPU_CHECK(job.driver().cuGraphAddNode_v2(&added, graph, dependencies.as(), edges.as(), count, &node));
  if (in.getNode() != 0 && node.type == CU_GRAPH_NODE_TYPE_KERNEL) return job.bind(in.getNode(), added, in.getGraph());

  auto out = job.reply<wire::SetNodeResult>(
      node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? node.conditional.size * sizeof(void*) : 0);
  const wire::Id id = job.adopt(added, in.getGraph(), true);
  out.setNode(id);
  if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    out.setAddress(node.alloc.dptr);
    job.addMemory(node.alloc.dptr, node.alloc.bytesize, {Allocation::Kind::kGraph});
  } else if (node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    Values<CUgraph> bodies = valuesAt(node.conditional.phGraph_out, node.conditional.size);
    out.setBodies(job.publish(bodies, id, true));
  } else if (node.type == CU_GRAPH_NODE_TYPE_GRAPH && node.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE) {
    const wire::Id child = job.adopt(node.graph.graph, 0, false);
    const std::lock_guard lock(job.session().mutex);
    job.session().objects.giveTo(child, id);
  }
  return CUDA_SUCCESS;
}

// Returns whether they were passed as a buffer.
CuResult<bool> gatherArguments(Job& job, CUDA_KERNEL_NODE_PARAMS_v3& kernel, std::vector<std::byte>& bytes) {
  void** const parameters = std::exchange(kernel.kernelParams, nullptr);
  void** extra = std::exchange(kernel.extra, nullptr);
  if (parameters == nullptr && extra != nullptr) {
    const std::byte* buffer = nullptr;
    std::size_t size = 0;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
      if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<std::byte*>(extra[1]);
      if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<std::size_t*>(extra[1]);
    }
    if (buffer != nullptr) bytes.assign(buffer, buffer + size);
    return true;
  }
  std::optional<Object> function = job.object(job.adopt(kernel.func, 0, false));
  if (!function) function = job.object(job.adopt(kernel.kern, 0, false));
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  const Layout& layout = *function->layout;
  bytes.resize(layout.bytes);
  for (std::size_t i = 0; parameters != nullptr && i < layout.offsets.size(); ++i)
    copyBytes(bytes.data() + layout.offsets[i], bytesAt(parameters[i], layout.sizes[i]));
  return false;
}

template <typename Typed, typename Member>
CUresult getInto(Member& member, CUresult (*get)(CUgraphNode, Typed*), CUgraphNode node) {
  Typed typed{};
  FARGPU_CHECK(get(node, &typed));
  member = wire::resized<Member>(typed);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult serve::setNode(Job& job) {
  const auto in = job.body<wire::SetNode>();
  NodeParameters parameters;
  FARGPU_CHECK(parameters.read(job, in.getParameters()));
  if (in.getGraph() != 0) return addNode(job, in, parameters.node);
  FARGPU_LET(node, job.find<CUgraphNode>(in.getNode()));
  if (in.getExecutable() == 0) return job.driver().cuGraphNodeSetParams(node, &parameters.node);
  FARGPU_LET(executable, job.find<CUgraphExec>(in.getExecutable()));
  return job.driver().cuGraphExecNodeSetParams(executable, node, &parameters.node);
}

CUresult serve::getNode(Job& job) {
  const auto in = job.body<wire::GetNode>();
  const Driver& driver = job.driver();
  FARGPU_LET(handle, job.find<CUgraphNode>(in.getNode()));
  Values<CUgraphNodeParams> record(true, 1);
  CUgraphNodeParams& node = record.list.front();
  std::vector<std::byte> arguments;
  Bytes array;
  auto out = job.reply<wire::NodeParameters>();
  switch (in.getType()) {
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      FARGPU_CHECK(getInto(node.kernel, driver.cuGraphKernelNodeGetParams_v2, handle));
      FARGPU_LET(asBuffer, gatherArguments(job, node.kernel, arguments));
      out.setAsBuffer(asBuffer);
      array = arguments;
      break;
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      FARGPU_CHECK(getInto(node.memcpy.copyParams, driver.cuGraphMemcpyNodeGetParams, handle));
      break;
    case CU_GRAPH_NODE_TYPE_HOST:
      FARGPU_CHECK(getInto(node.host, driver.cuGraphHostNodeGetParams, handle));
      node.host.fn = nullptr;
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      FARGPU_CHECK(getInto(node.alloc, driver.cuGraphMemAllocNodeGetParams, handle));
      array =
          bytesAt(std::exchange(node.alloc.accessDescs, nullptr), node.alloc.accessDescCount * sizeof(CUmemAccessDesc));
      break;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      FARGPU_CHECK(getInto(node.memOp, driver.cuGraphBatchMemOpNodeGetParams, handle));
      array =
          bytesAt(std::exchange(node.memOp.paramArray, nullptr), node.memOp.count * sizeof(CUstreamBatchMemOpParams));
      break;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
  node.type = static_cast<CUgraphNodeType>(in.getType());
  out.setArray(wire::asData(array));
  out.setRecord(job.publish(record, 0, false));
  return CUDA_SUCCESS;
}

CUresult serve::captureInfo(Job& job) {
  const auto in = job.body<wire::CaptureInfo>();
  FARGPU_LET(stream, job.stream());
  CUstreamCaptureStatus status{};
  cuuint64_t serial = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edgeData = nullptr;
  std::size_t count = 0;
  const bool withNodes = in.getWithDependencies();
  FARGPU_CHECK(job.driver().cuStreamGetCaptureInfo_v3(stream, &status, &serial, &graph, withNodes ? &nodes : nullptr,
                                                      withNodes && in.getWithEdges() ? &edgeData : nullptr, &count));
  auto out = job.reply<wire::CaptureInfoResult>(count * (sizeof(void*) + sizeof *edgeData));
  out.setStatus(status);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  Values<CUgraphNode> dependencies = valuesAt(nodes, count);
  Values<CUgraphEdgeData> edges = valuesAt(edgeData, count);
  out.setSerial(serial);
  out.setGraph(job.adopt(graph, 0, false));
  out.setDependencies(job.publish(dependencies, out.getGraph(), false));
  out.setEdges(job.publish(edges, 0, false));
  return CUDA_SUCCESS;
}

CUresult serve::forgetGraph(Job& job) {
  FARGPU_TRY(job.release<CUgraph>(job.body<wire::About>().getId()));
  return CUDA_SUCCESS;
}

CUresult serve::driverHandle(Job& job) {
  FARGPU_LET(executable, job.find<CUgraphExec>(job.body<wire::About>().getId()));
  job.reply<wire::AboutResult>().setBytes(wire::toData(reinterpret_cast<std::uint64_t>(executable)));
  return CUDA_SUCCESS;
}

// The driver wants a path, and the file belongs on the program's machine.
CUresult serve::drawGraph(Job& job) {
  const auto in = job.body<wire::About>();
  FARGPU_LET(graph, job.find<CUgraph>(in.getId()));
  const Fd file(::memfd_create("graph", MFD_CLOEXEC));
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  FARGPU_CHECK(job.driver().cuGraphDebugDotPrint(graph, path.c_str(), in.getFlags()));
  const std::string text = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  if (text.size() > wire::kMaxReplyBytes / 2) return CUDA_ERROR_OUT_OF_MEMORY;
  job.reply<wire::AboutResult>(text.size()).setBytes(wire::asData(std::as_bytes(std::span(text))));
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
