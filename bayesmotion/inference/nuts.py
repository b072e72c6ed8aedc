"""NUTS by nutpie, started from the fast fit, and the checks of its convergence."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.problem import Inference, Mode, Problem, WhiteForm
from bayesmotion.inference.running import progress
from bayesmotion.inference.supports import Point
from bayesmotion.numerics.compiled import Floats
from bayesmotion.numerics.parallel import n_threads

_MAX_R_HAT = 1.01  # both from Vehtari et al. (2021)
_MIN_ESS_PER_CHAIN = 100
_NUTPIE_OPTIONS = {"tune", "target_accept", "cores", "nuts"}  # any other needs `pm.sample`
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

    form = problem.white_form(mode) if options.keys() <= _NUTPIE_OPTIONS else None
    if form is None:
        return checked(*_sample_model(problem, mode, shape, seed, progressbar, options))
    inference = checked(*_sample_white(form, shape, seed, progressbar, options))
    for _ in range(_RETRIES):
        if not inference.problems or (form := form.improved(inference.draws)) is None:
            break
        inference = checked(*_sample_white(form, shape, seed, progressbar, options), form.n_modes)
    return inference


def _sample_white(
    form: WhiteForm, shape: tuple[int, int], seed: int, progressbar: bool, options: dict[str, Any]
) -> tuple[Point, xr.Dataset]:
    """nutpie calls the form's density as it stands, so nothing is compiled."""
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
        # nutpie takes its first scales from the slopes, which vanish at the mode itself.
        make_initial_point_fn=lambda own: np.random.default_rng(own).choice([-0.5, 0.5], form.size),
    )
    settings = {"cores": min(shape[0], n_threads())} | form.options | options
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


def convergence(
    posterior: xr.Dataset, sample_stats: xr.Dataset
) -> tuple[dict[str, Any], list[str]]:
    """The worst r-hat and bulk ESS and the divergences, and advice on each that is bad."""
    import arviz_stats as azs

    n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
    columns = [v.values.reshape(n_chains, n_draws, -1) for v in posterior.data_vars.values()]
    values = np.concatenate(columns, axis=-1)
    varying = xr.DataArray(
        values[..., np.ptp(values, axis=(0, 1)) > 0], dims=("chain", "draw", "i")
    )
    r_hat, ess = np.nan, 0.0
    if varying.size:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            ess = float(azs.ess(varying, method="bulk").min())
            r_hat = float(azs.rhat(varying).max()) if n_chains > 1 else np.nan
    divergences = int(sample_stats["diverging"].sum())
    problems = []
    if divergences:
        problems.append(
            f"NUTS had {divergences} divergences, so its draws may be biased. "
            "Raise target_accept (to 0.95, say), or use a smaller model."
        )
    if r_hat > _MAX_R_HAT:
        problems.append(
            f"The chains disagree (r-hat {r_hat:.3f}). Raise tune and draws, or simplify the model."
        )
    if not ess >= _MIN_ESS_PER_CHAIN * n_chains:
        problems.append(f"The smallest effective sample size is {ess:.0f}. Raise draws.")
    statistics = {"r_hat": r_hat, "ess_bulk": ess, "divergences": divergences}
    return statistics | {"converged": not problems}, problems
