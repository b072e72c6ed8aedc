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
        ("group * load", "group * load + (1 + load | subject)"),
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


def test_a_fixed_factor_nested_in_another_has_an_effect_in_each_of_its_levels(trials):
    nested, spelled = (
        bm.regress(trials, formula, draws=2)["effects"]["upper"]
        for formula in ("group / C(load)", "group + group:C(load)")
    )
    assert nested.sizes["term"] == 6
    np.testing.assert_allclose(nested, spelled)


def test_the_means_of_a_formula_without_an_intercept_are_not_effects(trials):
    fit = bm.regress(trials + 50, "0 + group", draws=2)
    assert not fit["effects"]["differs"].any() and not fit["duration"]["differs"].any()
    assert bm.summary(fit).startswith("The terms group[a], group[b] are mean curves")
    assert "Reference levels" not in bm.summary(fit)


def test_the_summary_says_what_the_terms_are_measured_from(trials):
    lines = bm.summary(bm.regress(trials, "group * load", draws=2)).splitlines()
    assert lines[3] == "Reference levels: group a." and "interacts" in lines[4]


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("group * load + (1 + group * load | subject)", "group * load + (1 + load | subject)"),
        ("load + (1 + I(load + 100) | subject)", "load + (1 + load | subject)"),
        ("load + (1 | site:subject)", "load + (1 | subject)"),
    ],
)
def test_two_spellings_of_the_random_terms_predict_the_same_new_person(trials, formula, plain):
    fits = [bm.regress(trials, text, draws=2) for text in (formula, plain)]
    limits = [bm.predict(fit, load=10, new="person")["upper"] for fit in fits]
    np.testing.assert_allclose(*limits, rtol=1e-3)
    np.testing.assert_allclose(*(fit["variance"]["between_people"] for fit in fits), rtol=1e-3)


@pytest.mark.parametrize("name", ["load (kg)", "left:right"])
@pytest.mark.parametrize("term", ["`{}`", "center(`{}`)"])
def test_people_get_a_slope_on_a_name_with_punctuation(trials, name, term):
    term = term.format(name)
    fit = bm.regress(trials.rename(load=name), term, draws=2)
    assert fit["fit"].attrs["formula"] == f"{term} + (1 + {term} | subject)"


@pytest.mark.parametrize(
    ("values", "terms"),
    [([0, 5.0, 10], ["x"]), ([True, False, True], ["x"]), ([1, "max", 2], ["x[2]", "x[max]"])],
)
def test_a_column_of_objects_is_a_number_if_it_can_be_and_else_a_factor(trials, values, terms):
    labelled = trials.assign_coords(x=("trial", np.array(values * 12, dtype=object)))
    assert bm.regress(labelled, "x", draws=2)["effects"]["term"].values.tolist()[1:] == terms


def test_a_covariate_is_drawn_under_short_labels(trials):
    axes = bm.plot_mean_curves(bm.regress(trials, "`walking speed`", draws=2))
    labels = [text.get_text() for text in axes.flat[0].figure.legends[0].get_texts()]
    assert len(labels) == 3 and all(len(label) <= len("walking speed 1.234") for label in labels)
