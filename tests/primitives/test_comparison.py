import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm

QUIET = {"random_seed": 0, "progressbar": False}
SYNERGIES = np.array([[1, 0.8, 0.5, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.6, 1, 0.7]])


@pytest.fixture(scope="module")
def fit():
    """Patients use muscle c more, fatigue weakens the second burst, and person 0 is odd."""
    rng, person, tired = (
        np.random.default_rng(0),
        np.arange(12).repeat(4),
        np.tile([0, 0, 1, 1], 12),
    )
    own = SYNERGIES * np.exp(0.1 * rng.normal(size=(12, 2, 6)))
    own[6:, 0, 2] *= 1.6
    own[0, 1, 3:] *= [2.5, 0.4, 1]
    sizes = rng.uniform(0.85, 1.15, (48, 1, 2)) * (1 - tired[:, None, None] * [0, 0.3])
    bursts = np.exp(-0.5 * ((np.linspace(0, 1, 30)[:, None] - [0.3, 0.7]) / 0.1) ** 2)
    values = sizes * bursts @ own[person] + rng.normal(0, 0.02, (48, 30, 6))
    labels = {
        "group": np.where(person < 6, "control", "patient"),
        "tired": tired,
        "coin": np.arange(48) % 2,
    }
    trials = bm.as_trials(values, channels=list("abcdef"), subject=person, **labels)
    return bm.extract_primitives(trials, "nmf", 2, draws=50, **QUIET)


def test_a_group_differs_in_the_planted_weighting(fit, tmp_path):
    found, first = (
        bm.compare_primitives(fit, by="group"),
        bm.match_primitives(SYNERGIES, fit)["match"].item(0),
    )
    planted = found["weightings"].to_dataset().sel(level="patient", source=first, channel="c")
    changed = SYNERGIES[0] * [1, 1, 1.6, 1, 1, 1]
    expected = np.subtract(*(v[2] / np.sqrt(np.mean(v**2)) for v in (changed, SYNERGIES[0])))
    assert planted["differs"] and planted["band_lower"] < expected < planted["band_upper"]
    assert found["people/unusual"].values.nonzero()[0].tolist() == [0]

    bm.save(found, tmp_path / "found.nc")
    xr.testing.assert_identical(loaded := bm.load(tmp_path / "found.nc"), found)
    assert "weights c more" in bm.summary(loaded) and "Unusual: 0" in bm.summary(loaded)
    drawn = bm.plot_primitive_differences(loaded).reshape(-1, 2)[1, 1].lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, found["activations/estimate"][0, :, 1])
    assert len(bm.plot_primitive_people(loaded).collections[1].get_offsets()) == 12
    plt.close("all")


def test_a_point_estimate_with_levels_has_each_levels_synergies(fit):
    point = bm.NMF(2, by="group").fit(fit["observed_data/y"], "map", **QUIET)
    first = bm.match_primitives(SYNERGIES, point)["match"].item(0)
    control, patient = point["posterior/level_sources"].sel(source=first, channel="c").values.flat
    assert patient > 1.2 * control


def test_new_trials_name_their_people_as_the_fit_did(fit):
    values = fit["observed_data/y"].values[:12]
    trials = bm.as_trials(values, athlete=np.arange(3).repeat(4))
    own = bm.extract_primitives(trials, "nmf", 2, subject="athlete", draws=5, **QUIET)
    expected = bm.primitives.reconstruct(own).values[:4]
    np.testing.assert_allclose(bm.primitives.reconstruct(own, trials[:4]), expected)
    renamed = trials[:4].rename(athlete="who")
    np.testing.assert_allclose(bm.primitives.reconstruct(own, renamed, subject="who"), expected)
    assert not np.allclose(bm.primitives.reconstruct(own, renamed), expected, atol=0.01)


def test_a_condition_differs_in_the_planted_activation_alone(fit):
    found, (first, second) = (
        bm.compare_primitives(fit, "tired"),
        bm.match_primitives(SYNERGIES, fit)["match"].values,
    )
    peak = found["activations"].to_dataset().sel(level="1").sel(phase=0.7, method="nearest")
    expected = -0.3 * np.sqrt(np.mean(SYNERGIES[1] ** 2))
    assert peak["differs"][second] and peak["estimate"][second] == pytest.approx(expected, abs=0.03)
    assert not found["activations/differs"][0, :15, first].any()
    assert abs(found["weightings/estimate"]).max() < 0.05


def test_an_arbitrary_split_of_the_trials_does_not_differ(fit):
    found = bm.compare_primitives(fit, "coin")
    assert not (found["weightings/differs"].any() or found["activations/differs"].any())
    assert bm.summary(found).startswith("No clear difference")


def test_bad_input_is_named(fit):
    with pytest.raises(ValueError, match="not among the trials' coordinates"):
        bm.compare_primitives(fit, "age")
    with pytest.raises(ValueError, match="2 to 12 levels"):
        bm.compare_primitives(fit, "trial")
    with pytest.raises(ValueError, match="over channels"):
        bm.compare_primitives(
            bm.NMF(1, form="temporal").fit(fit["observed_data/y"], **QUIET), "group"
        )
