"""A whole training step, captured once and replayed on new data, against the CPU."""

import copy

import torch
from torch.testing import assert_close
from training import examples, perceptron, step

torch.manual_seed(0)
on_cpu = perceptron()
on_gpu = copy.deepcopy(on_cpu).cuda()
optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (on_cpu, on_gpu)]
inputs, labels = (each.pin_memory() for each in examples(32))


def step_on_gpu():
    return step(on_gpu, optimizers[1], inputs.cuda(non_blocking=True), labels.cuda(non_blocking=True))


warm_up = torch.cuda.Stream()
warm_up.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(warm_up):
    step_on_gpu()
torch.cuda.synchronize()
step(on_cpu, optimizers[0], inputs, labels)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step_on_gpu()

for _ in range(5):
    for pinned, fresh in zip((inputs, labels), examples(32), strict=True):
        pinned.copy_(fresh)
    graph.replay()
    assert_close(loss.cpu(), step(on_cpu, optimizers[0], inputs, labels), rtol=1e-3, atol=1e-4)
assert_close(on_gpu[0].weight.cpu(), on_cpu[0].weight, rtol=1e-3, atol=1e-4)
