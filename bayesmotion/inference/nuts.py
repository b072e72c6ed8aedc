"""NUTS by nutpie, started from the fast fit."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.convergence import convergence
from bayesmotion.inference.problem import Inference, Mode, Problem, WhiteForm
from bayesmotion.inference.running import progress
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import n_threads

_NUTPIE_OPTIONS = {"tune", "target_accept", "cores", "nuts"}  # other options need `pm.sample`
_RETRIES = 2


def nuts(
    problem: Problem,
    mode: Mode,
    shape: tuple[int, int],
    seed: int,
    progressbar: bool,
    options: dict[str, Any],
) -> Inference:
    """Sample the posterior. `options` are those of `pm.sample`.

    Chains start at the mode, without jitter: jittered chains of these models settle in different
    alignments of the data. The fast fit's restarts look for other modes, and report them.
    """

    def checked(draws: Point, sample_stats: xr.Dataset, n_modes: int = 1) -> Inference:
        draws = problem.align(draws, mode)
        identified = problem.identified(problem.posterior(draws))
        statistics, problems = convergence(identified, sample_stats)
        if n_modes > 1:
            statistics["n_sampled_modes"] = n_modes
        return Inference(draws, statistics, problems, {"sample_stats": sample_stats})

    options = _valid(options)
    form = problem.white_form(mode) if options.keys() <= _NUTPIE_OPTIONS else None
    if form is None:
        return checked(*_sample_model(problem, mode, shape, seed, progressbar, options))
    inference = checked(*_sample_white(form, shape, seed, progressbar, options))
    for _ in range(_RETRIES):
        if not inference.problems or (form := form.improved(inference.draws)) is None:
            break
        inference = checked(*_sample_white(form, shape, seed, progressbar, options), form.n_modes)
    return inference


def _valid(options: dict[str, Any]) -> dict[str, Any]:
    """Drop options that are None and check the rest, since nutpie does not: 0 cores hang it."""
    options = {k: v for k, v in options.items() if v is not None or k not in _NUTPIE_OPTIONS}
    given = options | options.get("nuts", {})
    for name, wanted, is_valid in (
        ("tune", "0 or more", lambda value: value >= 0),
        ("cores", "1 or more", lambda value: value >= 1),
        ("target_accept", "between 0 and 1", lambda value: 0 < value < 1),
    ):
        if name in given and not is_valid(given[name]):
            raise ValueError(f"{name} must be {wanted}, not {given[name]!r}")
    return options


def _sample_white(
    form: WhiteForm, shape: tuple[int, int], seed: int, progressbar: bool, options: dict[str, Any]
) -> tuple[Point, xr.Dataset]:
    """Let nutpie call the form's density from Python, so that nothing is compiled."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def log_density(white: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            return form.log_density(white)

    model = from_pyfunc(
        form.size,
        lambda: log_density,
        lambda *seeds: lambda white: {"white": white.copy()},
        [np.dtype(float)],
        [(form.size,)],
        ["white"],
        # nutpie takes its first scales from the gradient, which is zero at the mode itself.
        make_initial_point_fn=lambda own: np.random.default_rng(own).choice([-0.5, 0.5], form.size),
    )
    settings: dict[str, Any] = {"cores": min(shape[0], n_threads())} | form.options | options
    settings |= settings.pop("nuts", {})
    if "max_treedepth" in settings:  # PyMC's name
        settings["maxdepth"] = settings.pop("max_treedepth")
    settings["tune"] = max(settings["tune"], 1)  # nutpie panics at 0
    with progress("Sampling", shape[0] * (shape[1] + settings["tune"]), progressbar) as advance:
        shown = 0

        def show(chains: list[Any]) -> None:
            nonlocal shown
            advance((finished := sum(chain.finished_draws for chain in chains)) - shown)
            shown = finished

        # A blocking call would swallow Ctrl-C, and return the draws made so far.
        sampler = nutpie.sample(
            model,
            chains=shape[0],
            draws=shape[1],
            seed=seed,
            save_warmup=False,
            progress_bar=False,
            progress_callback=show,
            blocking=False,
            **settings,
        )
        try:
            trace = sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
    draws = form.restore(trace["posterior"]["white"].values, np.random.default_rng(seed))
    return draws, trace["sample_stats"].to_dataset()


def _sample_model(
    problem: Problem,
    mode: Mode,
    shape: tuple[int, int],
    seed: int,
    progressbar: bool,
    options: dict[str, Any],
) -> tuple[Point, xr.Dataset]:
    import pymc as pm

    model, start, restore = problem.sampling_form(mode)
    arguments = {
        "chains": shape[0],
        "draws": shape[1],
        "nuts_sampler": "nutpie",
        "initvals": dict(start),
        "compile_kwargs": {"jitter_rvs": set()},
        "var_names": list(start),
        "compute_convergence_checks": False,
        "progressbar": progressbar,
        "quiet": not progressbar,
        "random_seed": seed,
    }
    trace = pm.sample(model=model, **arguments | problem.nuts_options() | options)
    draws = {name: trace["posterior"][name].values for name in start}
    # `pm.sample` swallows Ctrl-C, and returns chains that are cut short or padded with NaN.
    if any(values.shape[:2] != shape or np.isnan(values).any() for values in draws.values()):
        raise KeyboardInterrupt
    return restore(draws), trace["sample_stats"].to_dataset()
