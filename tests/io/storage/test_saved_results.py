"""Results that earlier versions saved (see ../saved/write.py) still open whole."""

import lzma
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.io.results import FORMAT

SAVED = Path(__file__).parents[1] / "saved"


def numbers(tree):
    """Every array of measurements in a tree, whatever it is called."""
    arrays = (v.values for node in tree.subtree for v in node.to_dataset(False).data_vars.values())
    return {(a.shape, np.nan_to_num(a).tobytes()) for a in arrays if a.dtype.kind == "f"}


@pytest.mark.parametrize(
    "packed", sorted(SAVED.glob("*/*.xz")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_saved_result_opens_whole(packed, tmp_path):
    (path := tmp_path / "result.nc").write_bytes(lzma.decompress(packed.read_bytes()))
    result = bm.load(path)
    with xr.open_datatree(path, engine="netcdf4") as stored:
        loaded = result if isinstance(result, xr.DataTree) else xr.DataTree(result)
        assert numbers(loaded) >= numbers(stored) != set()
        assert result.attrs["kind"] == stored.attrs["kind"]
    assert bm.summary(result)


def test_the_present_format_has_its_files():
    assert list((SAVED / f"format-{FORMAT}").glob("*.xz"))


def test_saved_exemplars_can_be_written_as_motions(tmp_path):
    packed = SAVED / "format-1" / "exemplars.nc.xz"
    (path := tmp_path / "result.nc").write_bytes(lzma.decompress(packed.read_bytes()))
    exemplars = bm.load(path)
    for name in ("all.csv", "{name}.mot"):
        written = bm.read(bm.write(exemplars, tmp_path / name, rate=10))
        np.testing.assert_array_equal(written, exemplars["generated"]["motion"])
