"""cuRAND: each generator gives on the device what cuRAND's own host version of it gives."""

import ctypes

import numpy as np
from harness import Library, Pointer, i64, made, main, size, verify, zeros

rand = Library("curand", "curand")
COUNT = 4096


def compare(name: str, kind: int, seeded: bool = True) -> None:
    device, host = made(rand.CreateGenerator, kind), made(rand.CreateGeneratorHost, kind)
    for generator in (device, host) if seeded else ():
        rand.SetPseudoRandomGeneratorSeed(generator, i64(7))
    got, expected = zeros(COUNT), np.zeros(COUNT, np.float32)
    for distribution, shape in (("Uniform", ()), ("Normal", (ctypes.c_float(1), ctypes.c_float(2)))):
        generate = getattr(rand, f"Generate{distribution}")
        generate(device, got, size(COUNT), *shape)
        generate(host, Pointer(expected.ctypes.data), size(COUNT), *shape)
        verify(f"{name}, {distribution}", got.read(), expected)
    rand.DestroyGenerator(device)
    rand.DestroyGenerator(host)


def philox() -> None:
    compare("Philox", 161)


def mrg() -> None:
    compare("MRG32k3a", 121)


def sobol() -> None:
    compare("Sobol", 201, seeded=False)


main(philox, mrg, sobol)
