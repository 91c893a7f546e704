"""PyTorch workloads: pytorch.py elementwise|matmul|resnet|transformer. Prints `name value unit` lines."""

import copy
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

    model = torchvision.models.resnet50(weights=None).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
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


class LanguageModel(torch.nn.Module):  # type: ignore[misc]  # The linters do without PyTorch.
    WORDS, WIDTH, LENGTH = 256, 128, 32

    def __init__(self) -> None:
        super().__init__()
        self.words = torch.nn.Embedding(self.WORDS, self.WIDTH)
        self.places = torch.nn.Parameter(torch.randn(self.LENGTH, self.WIDTH))
        layer = torch.nn.TransformerEncoderLayer(self.WIDTH, 4, 4 * self.WIDTH, dropout=0, batch_first=True)
        self.layers = torch.nn.TransformerEncoder(layer, 2)
        self.scores = torch.nn.Linear(self.WIDTH, self.WORDS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = torch.nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        return self.scores(self.layers(self.words(tokens) + self.places[: tokens.shape[1]], mask, is_causal=True))


def transformer() -> None:
    model = LanguageModel().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    text = torch.randint(model.WORDS, (4, model.LENGTH + 1))

    def step() -> torch.Tensor:
        tokens = text.cuda()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        return loss.cpu()

    def generate(writer: torch.nn.Module, tokens: torch.Tensor) -> list[int]:
        for _ in range(8):
            tokens = torch.cat([tokens, writer(tokens).detach()[:, -1:].argmax(2)], 1)
        return list(tokens[0].tolist())

    first, second = step(), step()
    show_result("first_loss", first)
    show_result("second_loss", second)
    if not second < first:
        sys.exit("a training step did not lower the loss on its own batch")
    show_time("step", step, 5)
    prompt = text[:1, :4]
    if generate(model, prompt.cuda()) != generate(copy.deepcopy(model).cpu(), prompt):
        sys.exit("the generated tokens differ from the CPU's")
    show_time("eight_tokens", lambda: generate(model, prompt.cuda()), 3)


WORKLOADS: dict[str, Callable[[], None]] = {
    "elementwise": lambda: against_cpu(lambda a, b: torch.relu(a * b + 1)),
    "matmul": lambda: against_cpu(torch.matmul),
    "resnet": resnet,
    "transformer": transformer,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    # Full precision and repeatable algorithms, so that two runs can be compared.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    WORKLOADS[sys.argv[1]]()
