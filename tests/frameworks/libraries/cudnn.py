"""cuDNN: a convolution, its gradients and a softmax."""

import ctypes

import numpy as np
from harness import (
    FLOAT,
    Array,
    Library,
    OnDevice,
    Pointer,
    answer,
    made,
    main,
    noise,
    scalar,
    size,
    verify,
    workspace,
    zeros,
)
from numpy.lib.stride_tricks import sliding_window_view

dnn = Library("cudnn", "cudnn")
NCHW, CROSS_CORRELATION, ACCURATE, PER_CHANNEL = 0, 1, 1, 1
TF32_TOLERANCE = 5e-3


class Ranked(ctypes.Structure):
    _fields_ = (("algorithm", ctypes.c_int), ("status", ctypes.c_int), ("rest", ctypes.c_uint64 * 5))


def tensor(array: Array) -> Pointer:
    descriptor = made(dnn.CreateTensorDescriptor)
    dnn.SetTensor4dDescriptor(descriptor, NCHW, FLOAT, *array.shape)
    return descriptor


def convolution() -> None:
    handle, x, w, dy = made(dnn.Create), noise(2, 4, 10, 10), noise(8, 4, 3, 3), noise(2, 8, 8, 8)
    xs, ys = tensor(x), tensor(dy)
    ws, how = made(dnn.CreateFilterDescriptor), made(dnn.CreateConvolutionDescriptor)
    dnn.SetFilter4dDescriptor(ws, FLOAT, NCHW, *w.shape)
    dnn.SetConvolution2dDescriptor(how, 0, 0, 1, 1, 1, 1, CROSS_CORRELATION, FLOAT)

    def run(name: str, first: tuple[Pointer, Array], second: tuple[Pointer, Array], to: Pointer, want: Array) -> None:
        shapes, ranked, count = (handle, first[0], second[0], how, to), (Ranked * 8)(), ctypes.c_int()
        getattr(dnn, f"GetConvolution{name}Algorithm_v7")(*shapes, len(ranked), ctypes.byref(count), ranked)
        best = next(each.algorithm for each in ranked[: count.value] if each.status == 0)
        room = answer(size, getattr(dnn, f"GetConvolution{name}WorkspaceSize"), *shapes, best)
        inputs, out = (first[0], OnDevice(first[1]), second[0], OnDevice(second[1])), zeros(*want.shape)
        convolve = getattr(dnn, f"Convolution{name}")
        convolve(handle, scalar(1), *inputs, how, best, workspace(room.value), room, scalar(0), to, out)
        verify(f"Convolution{name}", out.read(), want, TF32_TOLERANCE)

    patches = sliding_window_view(x, (3, 3), (2, 3))
    spread = sliding_window_view(np.pad(dy, ((0, 0), (0, 0), (2, 2), (2, 2))), (3, 3), (2, 3))
    run("Forward", (xs, x), (ws, w), ys, np.einsum("nchwrs,kcrs->nkhw", patches, w))
    run("BackwardFilter", (xs, x), (ys, dy), ws, np.einsum("nchwrs,nkhw->kcrs", patches, dy))
    run("BackwardData", (ws, w), (ys, dy), xs, np.einsum("nkhwrs,kcrs->nchw", spread, w[:, :, ::-1, ::-1]))
    dnn.Destroy(handle)


def softmax() -> None:
    handle, x, y = made(dnn.Create), noise(4, 10, 2, 2), zeros(4, 10, 2, 2)
    dnn.SoftmaxForward(handle, ACCURATE, PER_CHANNEL, scalar(1), tensor(x), OnDevice(x), scalar(0), tensor(x), y)
    verify("SoftmaxForward", y.read(), np.exp(x) / np.exp(x).sum(1, keepdims=True))
    dnn.Destroy(handle)


main(convolution, softmax)
