#pragma once

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {

// Graphs here append digits to one number, which then shows what ran and in which order.
class GraphFixture : public SoftDevice {
 protected:
  using Nodes = std::vector<CUgraphNode>;

  void SetUp() override {
    SoftDevice::SetUp();
    append_ = apiKernel("append");
    number_ = pinnedInt(0);
    stream_ = newStream();
  }

  static CUgraph newGraph() {
    CUgraph graph = nullptr;
    EXPECT_OK(cuGraphCreate(&graph, 0));
    return graph;
  }
  static CUgraphExec instantiate(CUgraph graph, unsigned long long flags = 0) {
    CUgraphExec executable = nullptr;
    EXPECT_OK(cuGraphInstantiate(&executable, graph, flags));
    return executable;
  }
  static Nodes nodesOf(CUgraph graph) {
    size_t count = 0;
    EXPECT_OK(cuGraphGetNodes(graph, nullptr, &count));
    Nodes nodes(count);
    EXPECT_OK(cuGraphGetNodes(graph, nodes.data(), &count));
    return nodes;
  }
  template <typename... Arguments>
  static CUgraphNode addKernel(CUgraph graph, const Nodes& after, CUfunction function, Arguments... arguments) {
    void* pointers[] = {&arguments...};
    const CUDA_KERNEL_NODE_PARAMS params{function, 1, 1, 1, 1, 1, 1, 0, pointers};
    CUgraphNode node = nullptr;
    EXPECT_OK(cuGraphAddKernelNode(&node, graph, after.data(), after.size(), &params));
    return node;
  }
  CUgraphNode addDigit(CUgraph graph, int digit, const Nodes& after = {}) {
    return addKernel(graph, after, append_, number_, digit);
  }
  CUresult appendOn(CUstream stream, int digit) { return launch(append_, {.stream = stream}, number_, digit); }

  int run(CUgraphExec executable) {
    *number_ = 0;
    EXPECT_OK(cuGraphLaunch(executable, stream_));
    EXPECT_OK(cuStreamSynchronize(stream_));
    return *number_;
  }

  CUfunction append_ = nullptr;
  int* number_ = nullptr;
  CUstream stream_ = nullptr;
};

}  // namespace fargpu::soft
