#pragma once

#include "work.h"

using Nodes = std::vector<CUgraphNode>;

inline CUgraph newGraph() {
  CUgraph graph = nullptr;
  CU(cuGraphCreate, &graph, 0);
  return graph;
}

inline CUgraph capture(CUstream stream, const std::function<void()>& work) {
  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  work();
  CU(cuStreamEndCapture, stream, &graph);
  return graph;
}

inline CUgraphExec instantiate(CUgraph graph, unsigned long long flags = 0) {
  CUgraphExec exec = nullptr;
  CU(cuGraphInstantiate, &exec, graph, flags);
  return exec;
}

inline void replay(CUgraphExec exec, CUstream stream = nullptr) {
  CU(cuGraphLaunch, exec, stream);
  CU(cuStreamSynchronize, stream);
}

inline Nodes nodesOf(CUgraph graph) {
  std::size_t count = 0;
  CU(cuGraphGetNodes, graph, nullptr, &count);
  Nodes nodes(count);
  if (count > 0) CU(cuGraphGetNodes, graph, nodes.data(), &count);
  return nodes;
}

inline std::size_t edgeCount(CUgraph graph) {
  std::size_t count = 0;
  CU(cuGraphGetEdges, graph, nullptr, nullptr, nullptr, &count);
  return count;
}

inline CUgraphNodeType typeOf(CUgraphNode node) {
  CUgraphNodeType type{};
  CU(cuGraphNodeGetType, node, &type);
  return type;
}

// The parameters of a node that runs `fold`. They point into this object.
struct FoldNode {
  FoldNode(CUdeviceptr where, Word howMany, Word what) : words(where), count(howMany), value(what) {}
  FoldNode(const FoldNode&) = delete;
  const CUDA_KERNEL_NODE_PARAMS* get() const { return &parameters; }

  CUdeviceptr words;
  Word count, value;
  std::array<void*, 3> arguments = {&words, &count, &value};
  CUDA_KERNEL_NODE_PARAMS parameters = {kernel("fold"), 1, 1, 1, 64, 1, 1, 0, arguments.data()};
};

inline CUgraphNode addFold(CUgraph graph, const Nodes& after, CUdeviceptr words, Word count, Word value) {
  CUgraphNode node = nullptr;
  CU(cuGraphAddKernelNode, &node, graph, after.data(), after.size(), FoldNode(words, count, value).get());
  return node;
}

inline CUgraphNode addNode(CUgraph graph, const Nodes& after, CUgraphNodeParams& parameters) {
  CUgraphNode node = nullptr;
  CU(cuGraphAddNode, &node, graph, after.data(), nullptr, after.size(), &parameters);
  return node;
}

// A copy of one row, between addresses of any kind.
inline CUDA_MEMCPY3D rowCopy(CUdeviceptr to, CUdeviceptr from, std::size_t count) {
  return {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
          .srcDevice = from,
          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
          .dstDevice = to,
          .WidthInBytes = count * sizeof(Word),
          .Height = 1,
          .Depth = 1};
}

inline CUgraphNode addCopy(CUgraph graph, const Nodes& after, const CUDA_MEMCPY3D& copy) {
  CUgraphNode node = nullptr;
  CU(cuGraphAddMemcpyNode, &node, graph, after.data(), after.size(), &copy, currentContext());
  return node;
}
