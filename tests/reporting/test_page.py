import lzma
from html.parser import HTMLParser
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm

SAVED = sorted((Path(__file__).parents[1] / "io/saved/format-1").glob("*.nc.xz"))
NAME = "<script>alert($1)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def found():
    arm = bm.simulate.two_link(0.5, 0.05, n_trials=16, random_seed=0)
    return bm.find_strategies(bm.as_trials(arm, channels=["a&b", NAME]), max_depth=1, random_seed=7)


def test_a_report_is_self_contained_and_names_stay_text(found, tmp_path):
    plt.close("all")
    html = bm.report(found, tmp_path / "page.html", title=NAME)
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == html
    page = Page(html)
    assert "script" not in page.tags and page.text.count(NAME) >= 3
    assert len(page.sources) == 6 and all(s.startswith("data:image/png") for s in page.sources)
    for expected in ("2 strategies in 16 trials", "random_seed7", "pymc"):
        assert expected in page.text
    assert Page(html._repr_html_()).tags == ["iframe"]
    assert not plt.get_fignums()


def test_each_diagnostic_is_explained(found):
    rows = bm.report(found).split("<h2>Diagnostics</h2>")[1].split("</table>")[0].split("<tr>")[1:]
    assert len(rows) > 4 and all(len(row.split("<td>")[2]) > 20 for row in rows)


def test_only_an_earlier_report_is_replaced(tmp_path):
    fit, path = bm.HMM(2).fit(bm.simulate.two_link(0.5, 0.05, n_trials=4)), tmp_path / "page.html"
    path.write_text("my notes")
    with pytest.raises(ValueError, match="only an earlier report"):
        bm.report(fit, path)
    assert path.read_text() == "my notes"
    path.unlink()
    bm.report(fit, path)
    bm.report(fit, path, title="Again")
    assert "<h1>Again" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_every_kind_of_result_has_a_report(path, tmp_path):
    (tmp_path / "result.nc").write_bytes(lzma.decompress(path.read_bytes()))
    result = bm.load(tmp_path / "result.nc")
    assert bm.summary(result).splitlines()[0] in Page(bm.report(result)).text


def test_the_methods_paragraph_states_the_settings_that_were_used():
    values = np.random.default_rng(0).normal(size=(6, 12, 2))
    model = bm.HMM(2, covariance="diagonal", priors=bm.HMMPriors(mean_sd=3), n_restarts=1)
    page = bm.report(model.fit(values, "laplace", draws=20, random_seed=0))
    methods = page.split("<h2>Methods</h2>")[1].split("</p>")[0]
    for fact in ("2 states", "diagonal", "SD 3,", "1 start.", "20 posterior draws", "of 6 trials"):
        assert fact in methods
    assert "draws" not in bm.report(model.fit(values)).split("<h2>Methods</h2>")[1].split("</p>")[0]
