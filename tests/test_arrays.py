import pytest

from bayesmotion.arrays import kernel


def test_a_kernel_with_nowhere_to_be_cached_still_runs():
    namespace = {}
    exec(compile("def double(x): return 2 * x", "/no/such/folder/file.py", "exec"), namespace)
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert kernel(namespace["double"])(2.0) == 4
