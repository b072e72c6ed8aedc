"""The curves that spm1d ships, analysed by it and by the regression, both at the 5% level.

python -m benchmarks.curves.published
"""

import numpy as np
import spm1d
import xarray as xr

import bayesmotion as bm
from bayesmotion.curves.summary.phrases import spans

LEVEL = {"ci_prob": 0.95, "draws": 2, "loo": None}


def passing(test, alpha=0.05):
    """Where spm1d's statistic passes its threshold."""
    options = {"two_tailed": True} if test.STAT == "T" else {}
    beyond = np.abs(test.z) > test.inference(alpha, **options).zstar
    return spans(xr.DataArray(beyond, {"phase": np.linspace(0, 1, len(beyond))}))


def walking():
    """Vertical ground reaction force of ten people, each at 60 speeds (Pataky et al. 2008)."""
    people = [spm1d.data.uv1d.regress.SpeedGRF(subj=i) for i in range(10)]
    return bm.as_trials(
        np.concatenate([person.Y for person in people])[..., None],
        speed=np.concatenate([person.x for person in people]),
        subject=np.repeat(np.arange(10), [len(person.x) for person in people]),
    )


def speed():
    trials = walking()
    slopes = [np.polyfit(own["speed"], own[..., 0], 1)[0] for _, own in trials.groupby("subject")]
    fit = bm.regress(trials, "speed + (1 + speed | subject)", **LEVEL)
    print("Speed. spm1d, on each person's slope:", passing(spm1d.stats.ttest(np.array(slopes))))
    print("  regress:", spans(fit["effects/differs"].sel(term="speed").isel(channel=0)))


def two_groups(name, data, paired):
    first, second = data.YA, data.YB
    subject = np.r_[np.arange(len(first)), np.arange(len(second)) + len(first) * (not paired)]
    x = np.repeat([0, 1], [len(first), len(second)])
    trials = bm.as_trials(np.concatenate([first, second]), subject=subject, x=x)
    together, alone = (
        bm.regress(trials, "x", bands=bands, **LEVEL)["effects"].sel(term="x")
        for bands in ("all", "channel")
    )
    vector = spm1d.stats.hotellings_paired if paired else spm1d.stats.hotellings2
    print(
        f"{name}, {first.shape} and {second.shape}. Hotelling's test:",
        passing(vector(first, second)),
    )
    print(f"  probability of any effect: {float(together['probability']):.3f}")
    print("| channel | spm1d, corrected | regress | spm1d, alone | regress, by channel |")
    for c in range(first.shape[2]):
        pair = first[..., c], second[..., c]
        test = (
            spm1d.stats.ttest_paired(*pair) if paired else spm1d.stats.ttest2(*pair, equal_var=True)
        )
        corrected = passing(test, spm1d.util.p_critical_bonf(0.05, first.shape[2]))
        own = [spans(effects["differs"].isel(channel=c)) for effects in (together, alone)]
        print(f"| {c} | {corrected} | {own[0]} | {passing(test)} | {own[1]} |")


if __name__ == "__main__":
    speed()
    two_groups("Besier", spm1d.data.mv1d.hotellings2.Besier2009muscleforces(), paired=False)
    two_groups("Neptune", spm1d.data.mv1d.hotellings_paired.Neptune1999kneekin(), paired=True)
