"""Classifies one image on the device and on the CPU: resnet.py DEPTH. The weights are random."""

import copy
import sys

import torch
import torchvision

torch.manual_seed(0)
torch.backends.cudnn.enabled = False  # Its kernels are machine code only. PyTorch's own convolution calls cuBLAS.
model = torchvision.models.get_model(f"resnet{sys.argv[1]}")
image = torch.randn(1, 3, 224, 224)
with torch.no_grad():
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(0.3)  # A deep network of random weights would otherwise magnify rounding.
    model(torch.randn(2, 3, 224, 224))  # So that the batch statistics keep every layer's values in range.
    expected = model.eval()(image)
    exact = copy.deepcopy(model).double()(image.double())
    scores = model.cuda()(image.cuda()).cpu()
# Each side rounds in its own order, so the yardstick is how far the CPU's own scores are from exact ones.
error, error_of_cpu = (scores - exact).abs().max(), (expected - exact).abs().max()
assert error < 4 * error_of_cpu, (error, error_of_cpu)
assert scores.topk(5).indices.tolist() == expected.topk(5).indices.tolist()
print(
    f"class {scores.argmax()}; scores up to {exact.abs().max():.2f}, off by {error:.1e} (the CPU: {error_of_cpu:.1e})"
)
