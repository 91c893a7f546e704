"""cuSPARSE: a sparse matrix times a vector, and times a matrix."""

import numpy as np
from harness import (
    FLOAT,
    Array,
    Library,
    OnDevice,
    Pointer,
    answer,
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

sparse = Library("cusparse", "cusparse")
INT32, FROM_ZERO, BY_ROWS, DEFAULT_ALGORITHM = 2, 0, 2, 0
M, N, K = 60, 8, 50


def matrix() -> tuple[Array, Pointer]:
    a = noise(M, K) * (noise(M, K) > 0.6)
    rows, columns = a.nonzero()
    starts = np.searchsorted(rows, np.arange(M + 1))
    arrays = map(OnDevice, (starts.astype(np.int32), columns.astype(np.int32), a[rows, columns]))
    return a, made(sparse.CreateCsr, i64(M), i64(K), i64(rows.size), *arrays, INT32, INT32, FROM_ZERO, FLOAT)


def times_vector() -> None:
    handle, (a, csr), x, y = made(sparse.Create), matrix(), noise(K), zeros(M)
    dx, dy = made(sparse.CreateDnVec, i64(K), OnDevice(x), FLOAT), made(sparse.CreateDnVec, i64(M), y, FLOAT)
    product = (handle, 0, scalar(1), csr, dx, scalar(0), dy, FLOAT, DEFAULT_ALGORITHM)
    sparse.SpMV(*product, workspace(answer(size, sparse.SpMV_bufferSize, *product).value))
    verify("SpMV", y.read(), a @ x)
    sparse.Destroy(handle)


def times_matrix() -> None:
    handle, (a, csr), b, c = made(sparse.Create), matrix(), noise(K, N), zeros(M, N)
    db = made(sparse.CreateDnMat, i64(K), i64(N), i64(N), OnDevice(b), FLOAT, BY_ROWS)
    dc = made(sparse.CreateDnMat, i64(M), i64(N), i64(N), c, FLOAT, BY_ROWS)
    product = (handle, 0, 0, scalar(1), csr, db, scalar(0), dc, FLOAT, DEFAULT_ALGORITHM)
    sparse.SpMM(*product, workspace(answer(size, sparse.SpMM_bufferSize, *product).value))
    verify("SpMM", c.read(), a @ b)
    sparse.Destroy(handle)


main(times_vector, times_matrix)
