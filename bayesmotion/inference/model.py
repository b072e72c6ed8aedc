"""The base of every model: a small immutable specification with `build` and `fit`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.inference import groups as arviz_groups
from bayesmotion.inference.nuts import nuts
from bayesmotion.inference.problem import Inference, Problem, as_draws
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.trials.container import TrialsLike, added_notes, as_trials
from bayesmotion.trials.subjects import with_subject

if TYPE_CHECKING:
    import pymc as pm

type Method = Literal["map", "laplace", "nuts", "gibbs"]


class FitWarning(UserWarning):
    """A fit that should not be trusted as it is. The same text is kept in the result."""


@dataclass(frozen=True)
class Model(ABC):
    """A model's settings. Its fields must be JSON values, or dataclasses of them."""

    kind: ClassVar[str]  # names its results
    methods: ClassVar[tuple[Method, ...]] = ("map", "laplace", "nuts")

    @abstractmethod
    def bind(self, trials: xr.DataArray) -> Problem:
        """The model on these trials, which have passed through `as_trials`."""

    def build(self, trials: TrialsLike) -> "pm.Model":
        """The PyMC model of these trials, to extend or to sample with plain PyMC."""
        return self.bind(as_trials(trials)).declare()

    def fit(
        self,
        trials: TrialsLike,
        method: Method = "map",
        *,
        draws: int = 1000,
        chains: int | None = None,
        adjust: bool = True,
        subject: str | None = None,
        groups: Collection[str] = (),
        random_seed: RandomSeed = None,
        progressbar: bool = True,
        **sample_options: Any,
    ) -> xr.DataTree:
        """Fit the model.

        Parameters
        ----------
        trials
            Anything that `as_trials` takes.
        method
            `"map"` finds the posterior mode, and stores it as one draw. `"laplace"` adds draws
            from a Gaussian around it and the log evidence `lap`. `"nuts"` samples from it, and
            so does `"gibbs"` in a model that lists it in `methods`.
        draws, chains
            Draws per chain, and chains: by default 4 for NUTS and Gibbs, and 1 for Laplace.
        adjust
            Where the model has no trial effects, widen the posterior to the variation that is
            seen between subjects or trials. Off, it is the plain posterior of the PyMC model.
        subject
            The coordinate that names the people, if it is not `subject` or a usual name for it.
        groups
            Any of `"log_prior"`, `"prior"`, `"prior_predictive"` and `"posterior_predictive"`.
        random_seed, progressbar
            As in PyMC.
        **sample_options
            Those of `pm.sample`, such as `tune` and `target_accept`.

        Returns
        -------
        xarray.DataTree
            ArviZ data in the user's units, with criteria and diagnostics in the group `fit`.
        """
        check_choice("method", method, self.methods)
        groups = [groups] if isinstance(groups, str) else list(groups)
        for name in groups:
            check_choice("each of groups", name, arviz_groups.OPTIONAL_GROUPS)
        if sample_options and method != "nuts":
            raise TypeError(f"fit(method={method!r}) does not take {', '.join(sample_options)}")
        shape = ((4 if method in ("nuts", "gibbs") else 1) if chains is None else chains, draws)
        check_count("chains", shape[0])
        check_count("draws", shape[1], least=2)
        seed = resolve_seed(random_seed)
        rng, adjustment_rng = np.random.default_rng(seed).spawn(2)

        with serial_blas():
            recorded = with_subject(as_trials(trials), subject)
            problem = self.bind(recorded)
            problem.recorded = recorded
            with progress(f"Fitting {type(self).__name__}", 1, progressbar) as advance:
                mode = problem.find_mode(rng, advance)
                if method in ("map", "laplace"):
                    mode = problem.exact_mode(mode)
                inference = Inference(as_draws(mode.point))
                if method == "gibbs":
                    inference = problem.gibbs(mode, shape, rng)
                if method == "laplace":
                    inference = problem.laplace(mode, shape, rng)
            if method == "nuts":
                inference = nuts(problem, mode, shape, seed, progressbar, sample_options)

            reported, statistics = inference.draws, dict(inference.statistics)
            tree = dict(inference.groups)
            is_sample = method != "map" and statistics.get("valid", True)
            if (
                adjust
                and is_sample
                and (adjusted := problem.adjusted(mode, inference, adjustment_rng))
            ):
                reported, record = adjusted
                statistics |= record
                tree |= arviz_groups.sample_groups("unadjusted_posterior", problem, inference.draws)
            tree |= arviz_groups.sample_groups("posterior", problem, reported)
            tree["observed_data"] = problem.observed_data()
            if (pointwise := arviz_groups.log_likelihood_group(problem, inference)) is not None:
                tree["log_likelihood"] = pointwise
            tree |= arviz_groups.optional_groups(problem, inference.draws, groups, seed)
            tree |= problem.groups(mode, inference)
            tree["posterior"].attrs["method"] = method

        problems = list(inference.problems)
        if not mode.converged:
            stopped = (
                f"The optimiser stopped after {mode.n_iterations} iterations, short of a mode."
            )
            problems.insert(0, f"{stopped} Raise max_iterations, or use a smaller model.")
        for text in problems:
            warnings.warn(text, FitWarning, stacklevel=2)
        notes = added_notes(recorded, problem.trials) + problem.notes(mode)
        fit = arviz_groups.fit_group(mode, statistics, {"warnings": problems, "notes": notes})
        tree["fit"] = fit.assign(tree.get("fit", {}))
        settings = {
            "model": type(self).__name__,
            "specification": asdict(self),
            "method": method,
            "chains": shape[0],
            "draws": draws,
            "adjust": adjust,
            "subject": subject,
            "sample_options": {name: repr(value) for name, value in sample_options.items()},
            "random_seed": seed,
        }
        return make_result(self.kind, settings, dict(sorted(tree.items(), key=_posterior_first)))


def _posterior_first(item: tuple[str, xr.Dataset]) -> bool:
    return item[0] != "posterior"
