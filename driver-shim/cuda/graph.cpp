#include <fstream>

#include "api/entries.h"
#include "driver-shim/core/request.h"

namespace fargpu::shim {
namespace {

CuResult<std::string> askAbout(Call& call, wire::Message message, Id id, std::uint64_t flags) {
  Request request(call, message);
  auto body = request.body<wire::About>();
  body.setId(id);
  body.setFlags(flags);
  request.barrierForEveryContext();
  FARGPU_CHECK(request.ask());
  const auto bytes = request.reply<wire::AboutResult>().getBytes().asChars();
  return std::string(bytes.begin(), bytes.size());
}

CUresult writeFile(const char* path, std::string_view text) {
  std::ofstream file(path, std::ios::binary);
  return file.write(text.data(), static_cast<std::streamsize>(text.size())).flush() ? CUDA_SUCCESS
                                                                                    : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult afterDestroying(Call& call, CUresult result) {
  call.client().mirrors.dropUnusedPageable(call);
  return result;
}

// Device code is given the program's handle, so that must be the driver's own.
CUresult useDriverHandle(Call& call, CUgraphExec* handle) {
  FARGPU_LET(executable, call.find(*handle));
  FARGPU_LET(bytes, askAbout(call, wire::Message::DRIVER_HANDLE, executable->id, 0));
  void* const driverHandle = wire::fromData<void*>(kj::StringPtr(bytes).asBytes());
  call.client().deviceGraphs[driverHandle] = executable->id;
  return store(handle, static_cast<CUgraphExec>(driverHandle));
}

}  // namespace

CUresult front::cuGraphClone(Call& call, CUgraph* phGraphClone, CUgraph originalGraph) {
  FARGPU_CHECK(remote::cuGraphClone(call, phGraphClone, originalGraph));
  call.client().copyEffects(idOf(*phGraphClone), idOf(originalGraph));
  return CUDA_SUCCESS;
}

CUresult front::cuGraphDestroy(Call& call, CUgraph hGraph) {
  return afterDestroying(call, remote::cuGraphDestroy(call, hGraph));
}

CUresult front::cuGraphDestroyNode(Call& call, CUgraphNode hNode) {
  const Id graph = call.client().ownerOf(idOf(hNode));
  FARGPU_CHECK(remote::cuGraphDestroyNode(call, hNode));
  call.client().effectsOf(graph).erase(idOf(hNode));
  return afterDestroying(call, CUDA_SUCCESS);
}

CUresult front::cuGraphDebugDotPrint(Call& call, CUgraph hGraph, const char* path, unsigned flags) {
  FARGPU_LET(id, call.idFor(hGraph));
  if (path == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(text, askAbout(call, wire::Message::DRAW_GRAPH, id, flags));
  return writeFile(path, text);
}

CUresult front::cuLogsDumpToFile(Call& call, CUlogIterator* iterator, const char* pathToFile, unsigned flags) {
  if (pathToFile == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::size_t size = 25600;  // The most that the driver keeps.
  std::string text(size, '\0');
  FARGPU_CHECK(remote::cuLogsDumpToMemory(call, iterator, text.data(), &size, flags));
  return writeFile(pathToFile, std::string_view(text).substr(0, size));
}

// The upload is a call of its own, since it is work in a stream.
CUresult front::cuGraphInstantiateWithParams(Call& call, CUgraphExec* phGraphExec, CUgraph hGraph,
                                             CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  if (parameters == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUDA_GRAPH_INSTANTIATE_PARAMS sent{.flags = parameters->flags & ~cuuint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD},
                                     .result_out = CUDA_GRAPH_INSTANTIATE_ERROR};
  const CUresult result = remote::cuGraphInstantiateWithParams(call, phGraphExec, hGraph, &sent);
  parameters->hErrNode_out = sent.hErrNode_out;
  parameters->result_out = sent.result_out;
  FARGPU_CHECK(result);
  call.client().copyEffects(idOf(*phGraphExec), idOf(hGraph));
  if ((sent.flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) FARGPU_CHECK(useDriverHandle(call, phGraphExec));
  return sent.flags != parameters->flags ? remote::cuGraphUpload(call, *phGraphExec, parameters->hUploadStream)
                                         : CUDA_SUCCESS;
}

CUresult front::cuGraphInstantiateWithFlags(Call& call, CUgraphExec* phGraphExec, CUgraph hGraph,
                                            unsigned long long flags) {
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0) return CUDA_ERROR_INVALID_VALUE;
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters{.flags = flags};
  return cuGraphInstantiateWithParams(call, phGraphExec, hGraph, &parameters);
}

CUresult front::cuGraphInstantiate_v2(Call& call, CUgraphExec* phGraphExec, CUgraph hGraph, CUgraphNode* phErrorNode,
                                      char* logBuffer, size_t bufferSize) {
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters{};
  const CUresult result = cuGraphInstantiateWithParams(call, phGraphExec, hGraph, &parameters);
  storeIfWanted(phErrorNode, parameters.hErrNode_out);
  if (bufferSize > 0) storeIfWanted(logBuffer, '\0');
  return result;
}

CUresult front::cuGraphExecUpdate_v2(Call& call, CUgraphExec hGraphExec, CUgraph hGraph,
                                     CUgraphExecUpdateResultInfo* resultInfo) {
  FARGPU_LET(executable, call.find(hGraphExec));
  FARGPU_CHECK(remote::cuGraphExecUpdate_v2(call, hGraphExec, hGraph, resultInfo));
  executable->kernelShapes.clear();
  call.client().copyEffects(executable->id, idOf(hGraph));
  return afterDestroying(call, CUDA_SUCCESS);
}

CUresult front::cuGraphExecUpdate(Call& call, CUgraphExec hGraphExec, CUgraph hGraph, CUgraphNode* errorNode,
                                  CUgraphExecUpdateResult* updateResult) {
  CUgraphExecUpdateResultInfo info{CU_GRAPH_EXEC_UPDATE_ERROR};
  const CUresult result = cuGraphExecUpdate_v2(call, hGraphExec, hGraph, &info);
  storeIfWanted(errorNode, info.errorNode);
  storeIfWanted(updateResult, info.result);
  return result;
}

CUresult front::cuGraphExecDestroy(Call& call, CUgraphExec hGraphExec) {
  FARGPU_CHECK(remote::cuGraphExecDestroy(call, hGraphExec));
  call.client().deviceGraphs.erase(hGraphExec);
  return afterDestroying(call, CUDA_SUCCESS);
}

// The first launch waits, as a kernel's does.
CUresult front::cuGraphLaunch(Call& call, CUgraphExec hGraphExec, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  FARGPU_LET(executable, call.find(hGraphExec));
  std::vector<Effect> effects;
  bool waits = !executable->launched || stream->capture() != nullptr;
  for (const auto& [node, effect] : executable->effects) {
    effects.push_back(effect);
    waits |= effect.needsVerdict;
  }
  FARGPU_CHECK(call.client().mirrors.during(call, stream, std::move(effects), [&] {
    call.waits = waits;
    return remote::cuGraphLaunch(call, hGraphExec, hStream);
  }));
  executable->launched = true;
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
