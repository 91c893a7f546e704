// The symbols that programs built with CUDA 12 use, for functions whose signature has changed since.

#include <cuda.h>

namespace {

CUmemLocation locationOfDevice(CUdevice device) {
  return {device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, device};
}

}  // namespace

// The symbol is given by name, as cuda.h turns the name into that of the newest form.
#define FARGPU_OLDER(symbol, parameters)                     \
  extern "C" CUresult symbol##Older parameters asm(#symbol); \
  CUresult symbol##Older parameters

FARGPU_OLDER(cuCtxCreate_v2, (CUcontext * context, unsigned flags, CUdevice device)) {
  return cuCtxCreate(context, nullptr, flags, device);
}

FARGPU_OLDER(cuEventElapsedTime, (float* milliseconds, CUevent start, CUevent end)) {
  return cuEventElapsedTime(milliseconds, start, end);
}

FARGPU_OLDER(cuMemAdvise, (CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device)) {
  return cuMemAdvise(address, bytes, advice, locationOfDevice(device));
}

FARGPU_OLDER(cuMemPrefetchAsync, (CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream)) {
  return cuMemPrefetchAsync(address, bytes, locationOfDevice(device), 0, stream);
}

FARGPU_OLDER(cuStreamGetCaptureInfo_v2, (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                         const CUgraphNode** nodes, size_t* count)) {
  return cuStreamGetCaptureInfo(stream, status, id, graph, nodes, nullptr, count);
}

FARGPU_OLDER(cuStreamUpdateCaptureDependencies, (CUstream stream, CUgraphNode* nodes, size_t count, unsigned flags)) {
  return cuStreamUpdateCaptureDependencies(stream, nodes, nullptr, count, flags);
}

FARGPU_OLDER(cuGraphAddNode,
             (CUgraphNode * out, CUgraph graph, const CUgraphNode* after, size_t count, CUgraphNodeParams* params)) {
  return cuGraphAddNode(out, graph, after, nullptr, count, params);
}

FARGPU_OLDER(cuGraphGetEdges, (CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count)) {
  return cuGraphGetEdges(graph, from, to, nullptr, count);
}

FARGPU_OLDER(cuGraphNodeGetDependencies, (CUgraphNode node, CUgraphNode* nodes, size_t* count)) {
  return cuGraphNodeGetDependencies(node, nodes, nullptr, count);
}

FARGPU_OLDER(cuGraphNodeGetDependentNodes, (CUgraphNode node, CUgraphNode* nodes, size_t* count)) {
  return cuGraphNodeGetDependentNodes(node, nodes, nullptr, count);
}

FARGPU_OLDER(cuGraphAddDependencies, (CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count)) {
  return cuGraphAddDependencies(graph, from, to, nullptr, count);
}

FARGPU_OLDER(cuGraphRemoveDependencies, (CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count)) {
  return cuGraphRemoveDependencies(graph, from, to, nullptr, count);
}
