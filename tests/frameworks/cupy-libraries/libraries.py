"""Checks one of NVIDIA's libraries, through CuPy, against NumPy: libraries.py NAME"""

import sys

import cupy as cp
import numpy as np

MATRIX = np.random.default_rng(1).standard_normal((16, 16))


def random() -> None:
    first, again, other = (cp.random.RandomState(seed).standard_normal(20_000).get() for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.05


def fft() -> None:
    np.testing.assert_allclose(cp.fft.fft(cp.asarray(MATRIX)).get(), np.fft.fft(MATRIX), atol=1e-10)
    np.testing.assert_allclose(cp.fft.rfft2(cp.asarray(MATRIX)).get(), np.fft.rfft2(MATRIX), atol=1e-10)


def sparse() -> None:
    from cupyx.scipy.sparse import csr_matrix

    dense = np.where(MATRIX > 0.5, MATRIX, 0)
    matrix = csr_matrix(cp.asarray(dense))
    assert matrix.nnz == np.count_nonzero(dense)
    np.testing.assert_allclose((matrix @ cp.asarray(MATRIX[0])).get(), dense @ MATRIX[0], atol=1e-10)
    np.testing.assert_allclose((matrix @ cp.asarray(MATRIX)).get(), dense @ MATRIX, atol=1e-10)


def solver() -> None:
    solution = cp.linalg.solve(cp.asarray(MATRIX), cp.asarray(MATRIX[0]))
    np.testing.assert_allclose(solution.get(), np.linalg.solve(MATRIX, MATRIX[0]), atol=1e-9)
    positive = MATRIX @ MATRIX.T
    np.testing.assert_allclose(cp.linalg.cholesky(cp.asarray(positive)).get(), np.linalg.cholesky(positive), atol=1e-9)


{"random": random, "fft": fft, "sparse": sparse, "solver": solver}[sys.argv[1]]()
