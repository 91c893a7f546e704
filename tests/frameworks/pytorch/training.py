"""Tensors, autograd, an optimiser and a DataLoader, each against the CPU: training.py [ALLOCATOR]."""

import copy
import sys

import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset


def perceptron():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


def examples(count):
    inputs = torch.randn(count, 16)
    return inputs, inputs[:, :4].argmax(1)


def step(model, optimizer, inputs, labels):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    return loss


def tensors():
    a, b = torch.randn(33, 65), torch.randn(65, 17)
    for operation in (
        lambda a, b: (a.sin() * 2 + 1).sum(0),
        lambda a, b: a @ b,
        lambda a, b: a.softmax(1),
        lambda a, b: a.sort(1).values,
        lambda a, b: a[a > 0.5],
        lambda a, b: torch.cat([a, b.T]).cumsum(0),
    ):
        assert_close(operation(a.cuda(), b.cuda()).cpu(), operation(a, b), rtol=1e-4, atol=1e-4)


def training():
    on_cpu = perceptron()
    on_gpu = copy.deepcopy(on_cpu).cuda()
    optimizers = [torch.optim.Adam(each.parameters(), lr=0.02) for each in (on_cpu, on_gpu)]
    loader = DataLoader(TensorDataset(*examples(256)), batch_size=32, num_workers=2, pin_memory=True)
    losses = []
    for _ in range(3):
        for inputs, labels in loader:
            assert inputs.is_pinned()
            expected = step(on_cpu, optimizers[0], inputs, labels)
            loss = step(on_gpu, optimizers[1], inputs.cuda(non_blocking=True), labels.cuda(non_blocking=True))
            assert_close(loss.cpu(), expected, rtol=1e-3, atol=1e-4)
            losses.append(loss.item())
    assert losses[-1] < losses[0] / 2, losses


def allocator(name):
    blocks = [torch.full((size << 18,), size, dtype=torch.int32, device="cuda") for size in (1, 12, 30)]
    assert [int(each[-1]) for each in blocks] == [1, 12, 30]
    assert torch.cuda.get_allocator_backend() == ("cudaMallocAsync" if name == "async" else "native")
    if name == "expandable":
        assert all(each["is_expandable"] for each in torch.cuda.memory_snapshot())
    free = torch.cuda.mem_get_info()[0]
    del blocks
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] > free
    try:
        torch.empty(torch.cuda.mem_get_info()[1] * 2, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        assert torch.ones(3, device="cuda").sum() == 3
    else:
        sys.exit("twice the device's memory was allocated")


if __name__ == "__main__":
    torch.manual_seed(0)
    tensors()
    training()
    allocator(sys.argv[1])
