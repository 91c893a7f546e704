"""The checks. Adding one is adding a row."""

from dataclasses import dataclass, field
from enum import Enum, auto

from compare import Comparison, close_results, same_answers, same_lines, same_metrics


class Uses(Enum):
    RUNTIME = auto()  # NVIDIA's runtime, which cannot load the software device directly.
    DRIVER = auto()  # The driver API alone.
    NO_GPU = auto()  # Measures the machine, so there is nothing to run through fargpu.


@dataclass(frozen=True)
class Check:
    name: str
    command: str  # Relative to this folder. A .py file is run by this interpreter.
    uses: Uses = Uses.RUNTIME
    compare: Comparison = same_lines
    seconds: float = 20  # The time-out of each run.
    modules: tuple[str, ...] = ()  # Python modules without which it is skipped.
    node: bool = False  # Through `fargpu attach` instead of the private relay.
    when_traced: dict[str, str] = field(default_factory=dict)  # Variables that keep the trace short.


# Those least likely to hang come first, so that they are never short of time.
CHECKS = [
    Check("hello", "bundle/programs/hello"),
    Check("copies", "bundle/programs/copies"),
    Check("kernels", "bundle/programs/kernels"),
    Check("streams", "bundle/programs/streams"),
    Check("streams_per_thread", "bundle/programs/streams_per_thread"),
    Check("errors", "bundle/programs/errors"),
    Check("printing", "bundle/programs/printing"),
    Check("separable", "bundle/programs/separable"),
    Check("node", "bundle/programs/streams", node=True),
    Check("driver_modules", "bundle/programs/driver_modules", Uses.DRIVER),
    Check("driver_answers", "bundle/programs/driver_answers", Uses.DRIVER, same_answers),
    Check("nvml", "bundle/programs/nvml_identities"),
    Check("link_floor", "bundle/bench/link_floor", Uses.NO_GPU, seconds=30),
    Check("cubench", "bundle/bench/cubench", Uses.DRIVER, same_metrics, 45, when_traced={"CUBENCH_ITERS": "3"}),
    Check("runtime_bench", "bundle/bench/runtime_bench", Uses.RUNTIME, same_metrics, 45),
    Check("torch_elementwise", "workloads/pytorch.py elementwise", Uses.RUNTIME, close_results, 60, ("torch",)),
    Check("torch_matmul", "workloads/pytorch.py matmul", Uses.RUNTIME, close_results, 40, ("torch",)),
    Check("torch_resnet", "workloads/pytorch.py resnet", Uses.RUNTIME, close_results, 60, ("torch", "torchvision")),
]
