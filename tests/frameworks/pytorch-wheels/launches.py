"""Training steps of a convolution and of attention, in full and half precision, eager and captured, all launch."""

import os
from pathlib import Path

import torch
from torch import nn


def launches():
    torch.cuda.synchronize()
    return len(Path(os.environ["TEST_LAUNCH_LOG"]).read_text().splitlines())


def train(model, inputs):
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for run in (step, graph.replay):
        before = launches()
        run()
        assert launches() > before + 10


for kind in (torch.float32, torch.bfloat16):
    convolution = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 3))
    train(convolution.to("cuda", kind), torch.randn(4, 8, 32, 32, device="cuda", dtype=kind))
    attention = nn.TransformerEncoderLayer(256, 4, batch_first=True)
    train(attention.to("cuda", kind), torch.randn(4, 64, 256, device="cuda", dtype=kind))
