"""cuSOLVER: LU and Cholesky solves. The matrix is symmetric, so its order of storage does not matter."""

import ctypes

import numpy as np
from harness import Array, Library, OnDevice, answer, made, main, noise, verify, workspace, zeros

solver = Library("cusolver", "cusolverDn")
N, LOWER = 24, 0


def system() -> tuple[Array, Array]:
    root = noise(N, N)
    return root @ root.T + np.eye(N, dtype=np.float32), noise(N)


def lu() -> None:
    handle, (a, b), pivots, info = made(solver.Create), system(), zeros(N, dtype=np.int32), zeros(1, dtype=np.int32)
    factors, x = OnDevice(a), OnDevice(b)
    floats = answer(ctypes.c_int, solver.Sgetrf_bufferSize, handle, N, N, factors, N).value
    solver.Sgetrf(handle, N, N, factors, N, workspace(4 * floats), pivots, info)
    solver.Sgetrs(handle, 0, N, 1, factors, N, pivots, x, N, info)
    verify("Sgetrf and Sgetrs", x.read(), np.linalg.solve(a, b))
    solver.Destroy(handle)


def cholesky() -> None:
    handle, (a, b), info = made(solver.Create), system(), zeros(1, dtype=np.int32)
    factor, x = OnDevice(a), OnDevice(b)
    floats = answer(ctypes.c_int, solver.Spotrf_bufferSize, handle, LOWER, N, factor, N).value
    solver.Spotrf(handle, LOWER, N, factor, N, workspace(4 * floats), floats, info)
    solver.Spotrs(handle, LOWER, N, 1, factor, N, x, N, info)
    verify("Spotrf and Spotrs", x.read(), np.linalg.solve(a, b))
    solver.Destroy(handle)


main(lu, cholesky)
