"""Long files are parsed a block at a time, which must change nothing."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesmotion.io.reading import read
from bayesmotion.io.text import lines

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(
    {"time": np.arange(40) / 100, "hip": RNG.normal(size=40), "knee": RNG.integers(99, size=40)}
)
LABELLED = pd.concat(
    NUMBERS.assign(subject=subject, load=load, shoe=shoe, remark='one\n"two"')
    for subject, load, shoe in (("7", 5, "1"), ("007", 9, "own"), ("B", 5, "lab"), ("C", 5, "lab"))
)
TEXTS = {
    "numbers": NUMBERS.to_csv(index=False),
    "no last line end": NUMBERS.to_csv(index=False).strip(),
    "a late gap": NUMBERS.assign(hip=NUMBERS.hip.drop(35)).to_csv(index=False, na_rep="#N/A"),
    "decimal commas": NUMBERS.to_csv(index=False, sep=";", decimal=","),
    "dates": NUMBERS.assign(time=pd.date_range("2020", periods=40, freq="10ms")).to_csv(
        index=False
    ),
    "labels": LABELLED.to_csv(index=False),
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("size", [1, 150])
def test_the_size_of_a_block_changes_nothing(tmp_path, monkeypatch, name, size):
    (path := tmp_path / "a.csv").write_text(TEXTS[name])
    whole = read(path)
    monkeypatch.setattr(lines, "BLOCK", size)
    xr.testing.assert_identical(read(path), whole)
    assert whole.shape[1:] == (40, 2) and (whole.rate == 100).all()


def test_text_among_numbers_is_an_error_in_any_block(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 1)
    table = NUMBERS.astype({"hip": object})
    table.loc[30, "hip"] = "oops"
    table.to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="line 32, column 'hip': 'oops'"):
        read(path)


@given(
    st.lists(
        st.sampled_from(["Hüfte (°)", "épaule", "µV", "m/s²", "N·m", "Knöchel", "“x”", "€"]),
        min_size=1,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(0, 300),
)
def test_the_three_encodings_are_told_apart(tmp_path_factory, names, encoding, n_rows):
    text = ";".join(names) + "\r\n" + "0,01;-1,5;;;2\r\n" * n_rows
    (path := tmp_path_factory.mktemp("text") / "a.csv").write_bytes(text.encode(encoding))
    assert list(lines.read_lines(path, None)) == text.split("\r\n")


def test_a_character_that_the_sample_cuts_in_two(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_ENCODING_SAMPLE", 10)
    (path := tmp_path / "a.csv").write_text("Müller\nMüller\n", "utf-8")
    assert list(lines.read_lines(path, None)) == ["Müller", "Müller", ""]
