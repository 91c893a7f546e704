"""DistributedDataParallel with a process for each device, against one on the CPU: distributed.py BACKEND PROCESSES."""

import copy
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing
from training import examples, perceptron, step


def train(rank, backend, processes, meeting):
    torch.cuda.set_device(rank)
    dist.init_process_group(backend, init_method=f"file://{meeting}", rank=rank, world_size=processes)
    torch.manual_seed(0)
    whole = perceptron()
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole).cuda(), device_ids=[rank])
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (whole, shared)]
    for _ in range(4):
        inputs, labels = examples(32)
        step(whole, optimizers[0], inputs, labels)
        step(shared, optimizers[1], inputs.chunk(processes)[rank].cuda(), labels.chunk(processes)[rank].cuda())
    torch.testing.assert_close(shared.module[0].weight.cpu(), whole[0].weight, rtol=1e-3, atol=1e-4)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(
            train, (sys.argv[1], int(sys.argv[2]), f"{folder}/meeting"), nprocs=int(sys.argv[2])
        )
