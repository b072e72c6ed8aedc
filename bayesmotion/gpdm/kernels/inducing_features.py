"""The two passes of a sparse Gaussian process over its rows, a vector of rows at a time."""

import numpy as np

from bayesmotion.arrays import Floats, kernel
from bayesmotion.inference.lanes import WIDTH, add_product, exp, if_positive, load, new_table, store

_FAR = 200.0  # an RBF is 0 below exp(-this), since subnormal numbers are slow
_STRIP = 8  # rows of a triangular matrix that are multiplied together


@kernel
def _gather(values: Floats, start: int, table: Floats) -> None:
    """Put a vector of rows into the first rows of `table`, transposed, with 0 beyond the end."""
    for t in range(WIDTH):
        for k in range(values.shape[1]):
            table[k, t] = values[start + t, k] if start + t < len(values) else 0.0


@kernel
def whitened_features(
    inputs: Floats, linear: Floats, centres: Floats, transform: Floats
) -> tuple[Floats, Floats]:
    """The table `transform @ [rbf(centres, inputs); linear.T]`, and the RBFs for `pull_back`.

    `transform` is lower triangular, and leaves the linear features as they are.
    """
    (m, n_inputs), n_vectors = centres.shape, (len(inputs) + WIDTH - 1) // WIDTH
    # One block holds both tables, since the allocator reuses one large block but not two.
    block = new_table(len(transform) + m, len(inputs))
    features, rbfs = block[: len(transform)], block[len(transform) :].reshape(-1, WIDTH)
    own, whitened = new_table(n_inputs, WIDTH), new_table(len(transform), WIDTH)
    for v in range(n_vectors):
        _gather(inputs, v * WIDTH, own)
        _gather(linear, v * WIDTH, whitened[m:])
        basis = rbfs[v * m :]
        for j in range(m):
            offset = load(own, 0) - centres[j, 0]
            square = offset * offset
            for k in range(1, n_inputs):
                offset = load(own, k) - centres[j, k]
                square += offset * offset
            value = exp(if_positive(square - 2 * _FAR, 0.0, square * -0.5))
            store(basis, j, if_positive(square - 2 * _FAR, 0.0, value))
            store(whitened, j, 0.0)
        for first in range(0, m, _STRIP):
            end = min(first + _STRIP, m)
            add_product(transform[first:end, :end], basis, whitened[first:])
        for j in range(len(transform)):
            store(features, j * n_vectors + v, load(whitened, j))
    return features, rbfs


@kernel
def pull_back(
    inputs: Floats,
    centres: Floats,
    rbfs: Floats,
    features: Floats,
    targets: Floats,
    mixing: Floats,
    offsets: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Carry the gradient `mixing @ [features; targets.T] + offsets` through the RBFs.

    Its first rows are those in the RBFs, and give the gradients in `inputs` and `centres`. The
    others are returned as they are, transposed. The table `offsets` may lack its last rows, or all.
    """
    (m, n_inputs), n_vectors = centres.shape, features.shape[1] // WIDTH
    stacked, slopes = new_table(mixing.shape[1], WIDTH), new_table(len(mixing), WIDTH)
    own, pulls = new_table(n_inputs, WIDTH), new_table(m * n_inputs, WIDTH)
    d_inputs, rest = np.empty_like(inputs), np.empty((len(inputs), len(mixing) - m))
    for v in range(n_vectors):
        for j in range(len(features)):
            store(stacked, j, load(features, j * n_vectors + v))
        _gather(targets, v * WIDTH, stacked[len(features) :])
        for j in range(len(mixing)):
            store(slopes, j, 0.0)
        for j in range(len(offsets)):
            store(slopes, j, load(offsets, j * n_vectors + v))
        add_product(mixing, stacked, slopes)
        filled = min(WIDTH, len(inputs) - v * WIDTH)
        for j in range(m):
            store(slopes, j, load(slopes, j) * load(rbfs, v * m + j))
            for t in range(filled, WIDTH):
                slopes[j, t] = 0.0
        _gather(inputs, v * WIDTH, own)
        for k in range(n_inputs):
            position = load(own, k)
            total = position * 0.0
            for j in range(m):
                pull = load(slopes, j) * (position - centres[j, k])
                total -= pull
                store(pulls, j * n_inputs + k, load(pulls, j * n_inputs + k) + pull)
            store(own, k, total)
        for t in range(filled):
            for k in range(n_inputs):
                d_inputs[v * WIDTH + t, k] = own[k, t]
            for j in range(m, len(mixing)):
                rest[v * WIDTH + t, j - m] = slopes[j, t]
    d_centres = np.zeros_like(centres)
    for j in range(m):
        for k in range(n_inputs):
            for t in range(WIDTH):
                d_centres[j, k] += pulls[j * n_inputs + k, t]
    return d_inputs, d_centres, rest
