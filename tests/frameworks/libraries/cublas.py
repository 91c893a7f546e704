"""cuBLAS and cuBLASLt. They store matrices by columns, so the product that they call B A is numpy's A B."""

import ctypes

import numpy as np
from harness import (
    FLOAT,
    HALF,
    Library,
    OnDevice,
    Pointer,
    answer,
    cuda,
    i64,
    made,
    main,
    noise,
    scalar,
    size,
    verify,
    workspace,
    zeros,
)

blas, lt = Library("cublas", "cublas"), Library("cublasLt", "cublasLt")
COMPUTE_32F, DEFAULT_ALGORITHM, MAX_WORKSPACE, EPILOGUE, BIAS_POINTER, RELU_BIAS = 68, -1, 1, 7, 8, 6
M, N, K = 48, 32, 64


def vectors() -> None:
    handle, x, y = made(blas.Create_v2), noise(1000), noise(1000)
    dx, dy = OnDevice(x), OnDevice(y)
    verify("Sdot", answer(ctypes.c_float, blas.Sdot_v2, handle, x.size, dx, 1, dy, 1).value, x @ y)
    verify("Snrm2", answer(ctypes.c_float, blas.Snrm2_v2, handle, x.size, dx, 1).value, np.linalg.norm(x))
    verify("Isamax", answer(ctypes.c_int, blas.Isamax_v2, handle, x.size, dx, 1).value, np.abs(x).argmax() + 1)
    blas.Saxpy_v2(handle, x.size, scalar(2), dx, 1, dy, 1)
    verify("Saxpy", dy.read(), 2 * x + y)
    blas.Destroy_v2(handle)


def gemv() -> None:
    handle, a, x, y = made(blas.Create_v2), noise(K, M), noise(K), zeros(M)
    blas.Sgemv_v2(handle, 0, M, K, scalar(1), OnDevice(a), M, OnDevice(x), 1, scalar(0), y, 1)
    verify("Sgemv", y.read(), x @ a)
    blas.Destroy_v2(handle)


def gemm(dtype: type, name: str, kind: type) -> None:
    handle, a, b, c = made(blas.Create_v2), noise(M, K, dtype=dtype), noise(K, N, dtype=dtype), zeros(M, N, dtype=dtype)
    multiply = getattr(blas, f"{name}_v2")
    multiply(handle, 0, 0, N, M, K, scalar(1, kind), OnDevice(b), N, OnDevice(a), K, scalar(0, kind), c, N)
    verify(name, c.read(), a @ b)
    blas.Destroy_v2(handle)


def sgemm() -> None:
    gemm(np.float32, "Sgemm", ctypes.c_float)


def dgemm() -> None:
    gemm(np.float64, "Dgemm", ctypes.c_double)


def half_in_graph() -> None:
    handle, stream = made(blas.Create_v2), made(cuda.StreamCreate)
    a, b, c = noise(M, K, dtype=np.float16), noise(K, N, dtype=np.float16), zeros(M, N, dtype=np.float16)
    inputs = (OnDevice(b), HALF, N, OnDevice(a), HALF, K)
    blas.SetStream_v2(handle, stream)
    cuda.StreamBeginCapture(stream, 0)
    blas.GemmEx(handle, 0, 0, N, M, K, scalar(1), *inputs, scalar(1), c, HALF, N, COMPUTE_32F, DEFAULT_ALGORITHM)
    graph = made(cuda.GraphInstantiateWithFlags, answer(Pointer, cuda.StreamEndCapture, stream), i64(0))
    for times in (1, 2):
        cuda.GraphLaunch(graph, stream)
        verify(f"GemmEx, replay {times}", c.read(), times * (a.astype(float) @ b), 1e-2)
    blas.Destroy_v2(handle)


def lt_epilogue() -> None:
    handle, a, b, bias, c = made(lt.Create), noise(M, K), noise(K, N), noise(N), zeros(M, N)
    product, preference = made(lt.MatmulDescCreate, COMPUTE_32F, FLOAT), made(lt.MatmulPreferenceCreate)
    lt.MatmulDescSetAttribute(product, EPILOGUE, scalar(RELU_BIAS, ctypes.c_int), size(4))
    lt.MatmulDescSetAttribute(product, BIAS_POINTER, ctypes.byref(OnDevice(bias)._as_parameter_), size(8))
    room = size(1 << 20)
    lt.MatmulPreferenceSetAttribute(preference, MAX_WORKSPACE, ctypes.byref(room), size(8))
    lb, la, lc = (made(lt.MatrixLayoutCreate, FLOAT, i64(r), i64(k), i64(r)) for r, k in ((N, K), (K, M), (N, M)))
    best = (ctypes.c_uint64 * 12)()
    found = answer(ctypes.c_int, lt.MatmulAlgoGetHeuristic, handle, product, lb, la, lc, lc, preference, 1, best)
    assert found.value == 1
    inputs = (OnDevice(b), lb, OnDevice(a), la)
    lt.Matmul(handle, product, scalar(1), *inputs, scalar(0), c, lc, c, lc, best, workspace(room.value), room, None)
    verify("LtMatmul with bias and ReLU", c.read(), np.maximum(a @ b + bias, 0))
    lt.Destroy(handle)


main(vectors, gemv, sgemm, dgemm, half_in_graph, lt_epilogue)
