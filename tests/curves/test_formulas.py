import numpy as np
import pytest

import bayesmotion as bm


@pytest.fixture(scope="module")
def trials():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(6), 6)
    labels = {
        "subject": subject,
        "group": np.where(subject < 3, "a", "b"),
        "site": np.where(subject < 3, "x", "y"),
        "load": np.tile([0, 5, 10], 12),
        "walking speed": rng.uniform(1, 2, 36),
        "side": ["left"] * 36,
        "age": [np.nan, *range(35)],
    }
    return bm.as_trials(rng.normal(size=(36, 5, 1)), **labels)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("grup", "no coordinate 'grup'"),
        ("group + side", "side is 'left' in all these trials"),
        ("age", "age is missing in 1 "),
        ("group + site", r"site\[y\] is confounded with group\[b\]"),
        ("C(subject) + (1 | subject)", r"subject is confounded with 1\|subject"),
        ("group + (1 | site)", r"group is confounded with 1\|site"),
        ("log(load)", r"log\(load\) is not a finite"),
        ("0 + load", "needs an intercept"),
        ("y ~ group", "only what follows ~"),
        ("group + ", "cannot be read"),
        ("np.save('x', load)", "and not 'np.save'"),
        ("`open`(load)", "a formula can call"),
        (None, "must be text"),
    ],
)
def test_a_faulty_formula_is_named(trials, formula, message):
    with pytest.raises(ValueError, match=message):
        bm.regress(trials, formula)


@pytest.mark.parametrize(
    ("formula", "fitted"),
    [
        ("group", "group + (1 | subject)"),
        ("group + C(load)", "group + C(load) + (1 + C(load) | subject)"),
        ("`walking speed`", "`walking speed` + (1 + `walking speed` | subject)"),
        ("load + (1 | subject)", "load + (1 | subject)"),
    ],
)
def test_people_join_a_formula_that_leaves_them_out(trials, formula, fitted):
    assert bm.regress(trials, formula, draws=2)["fit"].attrs["formula"] == fitted


def test_the_coding_of_a_factor_and_the_origin_of_a_covariate_change_no_contrast(trials):
    def upper(formula):
        return bm.contrast(bm.regress(trials, formula, draws=2), load=(0, 10))["upper"]

    np.testing.assert_allclose(upper("C(load)"), upper("0 + C(load)"), rtol=1e-2)
    np.testing.assert_allclose(upper("C(load)"), upper("poly(load, 2)"), rtol=1e-2)
    np.testing.assert_allclose(upper("load"), upper("I(load + 100)"), rtol=1e-4)
