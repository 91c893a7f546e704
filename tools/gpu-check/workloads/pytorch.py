"""PyTorch workloads: pytorch.py elementwise|matmul|resnet. Prints `name value unit` lines."""

import statistics
import sys
import time
from collections.abc import Callable

import torch


def show_result(name: str, tensor: torch.Tensor) -> None:
    """A norm, taken on the CPU so that it does not rest on the path being checked."""
    print(f"{name} {tensor.detach().cpu().double().norm().item():.9g} result", flush=True)


def show_time(name: str, work: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    print(f"{name} {statistics.median(seconds) * 1e6:.1f} us", flush=True)


def against_cpu(operation: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    a_on_gpu, b_on_gpu = a.cuda(), b.cuda()
    result = operation(a_on_gpu, b_on_gpu)
    torch.testing.assert_close(result.cpu(), operation(a, b), rtol=1e-4, atol=1e-3)
    show_result("norm", result)
    show_time("call_and_sync", lambda: operation(a_on_gpu, b_on_gpu), 200)


def resnet() -> None:
    import torchvision

    model = torchvision.models.resnet18(weights=None).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(16, 3, 224, 224), torch.randint(1000, (16,))

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
        loss.backward()
        optimizer.step()
        return loss.cpu()

    first = step()
    show_result("first_loss", first)
    show_result("first_gradient", model.conv1.weight.grad)
    second = step()
    show_result("second_loss", second)
    if not second < first:
        sys.exit("a training step did not lower the loss on its own batch")
    show_time("step", step, 10)


WORKLOADS: dict[str, Callable[[], None]] = {
    "elementwise": lambda: against_cpu(lambda a, b: torch.relu(a * b + 1)),
    "matmul": lambda: against_cpu(torch.matmul),
    "resnet": resnet,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    # Full precision and repeatable algorithms, so that two runs can be compared.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    WORKLOADS[sys.argv[1]]()
