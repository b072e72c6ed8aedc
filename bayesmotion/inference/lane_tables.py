"""Tables, which are matrices whose rows are whole vectors of `lanes`, and their product."""

from numba import config
from numba.core.codegen import get_host_cpu_features

from bayesmotion.arrays import Floats, kernel
from bayesmotion.inference.lanes import WIDTH, load, rows, store

# Rows of a product that are summed at once: as many as the processor's registers hold.
_TILE = 4 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 2


@kernel
def new_table(n_rows: int, n_columns: int) -> Floats:
    """A table of zeros with at least this many columns."""
    n_vectors = (n_columns + WIDTH - 1) // WIDTH
    return rows(n_rows * n_vectors).reshape(n_rows, n_vectors * WIDTH)


@kernel
def add_product(left: Floats, right: Floats, out: Floats) -> None:
    """`out += left @ right` for tables `right` and `out`. At these sizes BLAS mostly packs."""
    n, step = len(left), out.shape[1] // WIDTH
    for a in range(0, n, _TILE):
        b, c, d = min(a + 1, n - 1), min(a + 2, n - 1), min(a + 3, n - 1)
        for v in range(step):
            first, second = load(out, a * step + v), load(out, b * step + v)
            third, fourth = load(out, c * step + v), load(out, d * step + v)
            for i in range(left.shape[1]):
                row = load(right, i * step + v)
                first += row * left[a, i]
                second += row * left[b, i]
                third += row * left[c, i]
                fourth += row * left[d, i]
            store(out, a * step + v, first)
            store(out, b * step + v, second)
            if _TILE == 4:  # otherwise the compiler drops their sums
                store(out, c * step + v, third)
                store(out, d * step + v, fourth)
