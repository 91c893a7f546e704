"""The checks: every program of tests/programs/, and a row for each of the rest."""

from dataclasses import dataclass, field
from enum import Enum, auto

from compare import Comparison, close_results, same_answers, same_lines, same_metrics, same_parts
from host import FOLDER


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
    sandbox: bool = False  # Compares a host that has no sandbox with one that has, and names what was denied.
    when_traced: dict[str, str] = field(default_factory=dict)  # Variables that keep the trace short.


def program_checks() -> list[Check]:
    """Those named driver_* need no runtime. A file with a suffix is an image that a program loads."""
    names = sorted(path.name for path in (FOLDER / "bundle/programs").glob("*") if not path.suffix)
    return [
        Check(
            name,
            f"bundle/programs/{name}",
            Uses.DRIVER if name.startswith("driver_") else Uses.RUNTIME,
            same_answers if name == "driver_answers" else same_parts,
        )
        for name in names
    ]


CHECKS = [
    *program_checks(),
    Check("node", "bundle/programs/streams", node=True),
    Check("sandbox_jit", "bundle/programs/driver_linker", sandbox=True),
    Check("sandbox_ipc", "bundle/programs/driver_processes", sandbox=True),
    Check("sandbox_nvml", "bundle/programs/nvml_identities", sandbox=True),
    Check("link_floor", "bundle/bench/link_floor", Uses.NO_GPU, seconds=30),
    Check("cubench", "bundle/bench/cubench", Uses.DRIVER, same_metrics, 45, when_traced={"CUBENCH_ITERS": "3"}),
    Check("runtime_bench", "bundle/bench/runtime_bench", Uses.RUNTIME, same_metrics, 45),
    Check("feature_bench", "bundle/bench/feature_bench", Uses.RUNTIME, same_metrics, 45),
    Check("libraries", "bundle/libraries/everything.py", seconds=40, modules=("numpy", "nvidia")),
    Check("torch_elementwise", "workloads/pytorch.py elementwise", Uses.RUNTIME, close_results, 60, ("torch",)),
    Check("torch_matmul", "workloads/pytorch.py matmul", Uses.RUNTIME, close_results, 40, ("torch",)),
    Check("torch_resnet", "workloads/pytorch.py resnet", Uses.RUNTIME, close_results, 60, ("torch", "torchvision")),
    Check("torch_transformer", "workloads/pytorch.py transformer", Uses.RUNTIME, close_results, 60, ("torch",)),
]
