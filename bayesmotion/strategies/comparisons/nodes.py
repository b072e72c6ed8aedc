"""Reading the motion tree: who is in each node, and where they lie in its latent space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.strategies.description import without_offsets
from bayesmotion.trials.subjects import subject_name, subjects_of


@dataclass(frozen=True)
class Tree:
    """The tree of a result of `find_strategies`."""

    found: xr.DataTree
    member: Flags  # (node, trial)
    parent: Integers
    support: Floats

    @classmethod
    def of(cls, found: xr.DataTree) -> "Tree":
        """Read it from a fresh or a loaded result."""
        kind_of(found, "strategies")
        tree = group(found, "tree")
        return cls(found, *(tree[name].values for name in ("member", "parent_node", "support")))

    def check(self, node: object) -> int:
        """The node's number, if the tree has it."""
        whole = isinstance(node, int | np.integer) and not isinstance(node, bool)
        if not whole or node not in range(len(self.parent)):
            raise ValueError(f"the tree has nodes 0 to {len(self.parent) - 1}, and no {node!r}")
        return int(node)  # type: ignore[call-overload]

    def strategies(self, node: int | None) -> list[int]:
        """The nodes of the top level's strategies, or the children of `node`; a leaf is its own."""
        if node is None:
            return group(self.found, "strategies")["strategy_node"].values.tolist()
        return np.flatnonzero(self.parent == self.check(node)).tolist() or [node]

    def name(self, node: int) -> str:
        """``strategy 1`` at the top level, ``node 5, subject 2`` for a person, or ``node 5``."""
        if node in (top := self.strategies(None)):
            return f"strategy {top.index(node)}"
        return f"node {node}, {self.people[node]}" if node in self.people else f"node {node}"

    @cached_property
    def people(self) -> dict[int, str]:
        """The nodes into which undivided strategies fall, one for each person, and who that is."""
        trials = group(self.found, "observed_data")["trials"]
        name, subjects = subject_name(trials), subjects_of(trials)
        if subjects is None or not subjects.any():
            return {}
        unsupported, people = ~group(self.found, "tree")["supported"].values, dict[int, str]()
        for parent in np.unique(self.parent[unsupported]).tolist():
            children = self.strategies(parent)
            own = [set(subjects[self.member[child]]) for child in children]
            if sum(map(len, own)) == len(set.union(*own)) == len(children):
                values = trials[name].values[self.member[children].argmax(axis=1)]
                people |= {c: f"{name} {v}" for c, v in zip(children, values, strict=True)}
        return people

    def is_grouping(self, node: int) -> bool:
        """Whether the node holds several of the strategies that one fit above it found."""
        above = self.fitted(int(self.parent[node]))
        return "child_strategy" in above and int(above["child_strategy"].sel(child=node).sum()) > 1

    def fitted(self, node: int) -> xr.Dataset:
        """What was fitted in a node: nothing, if it was too small."""
        there = "nodes" in self.found.children and str(node) in self.found["nodes"].children
        return group(self.found, f"nodes/{node}") if there else xr.Dataset()

    def probability(self, node: int) -> Floats:
        """Each trial's probability of being in the node. Outliers and duplicates have none."""
        if node == 0:
            strategies = group(self.found, "strategies")
            # The published method looks for no duplicates.
            return 1.0 - (strategies["outlier"] | strategies.get("duplicate", False)).values
        parent = int(self.parent[node])
        fit, given_parent = self.fitted(parent), self.member[node].astype(float)
        if "child_probability" in fit:
            own = fit["child_probability"].sel(child=node).values
            given_parent[fit["node_trial"].values] = own * ~fit["outlier"].values
        return self.probability(parent) * given_parent

    def members(self, nodes: list[int]) -> tuple[Flags, Floats]:
        """`(node, trial)` members without the outliers, and their probabilities."""
        probability = np.array([self.probability(node) for node in nodes])
        return self.member[nodes] & (probability > 0), probability

    def latent_frames(self, node: int, name: str = "latent") -> xr.DataArray:
        """The `(frame, latent_dim)` points of a node's latent space."""
        fit = self.fitted(node)
        if name not in fit:
            have = [str(n) for n in range(len(self.parent)) if name in self.fitted(n)]
            others = f"these have: {', '.join(have)}" if have else "find_strategies fitted none"
            raise ValueError(f"node {node} has no latent space; {others}")
        return fit[name]

    def latent(self, node: int, name: str = "latent") -> tuple[Integers, Floats]:
        """The trials in a node's latent space, and their `(trial, phase, latent_dim)` paths."""
        frames = self.latent_frames(self.check(node), name)
        positions, counts = np.unique(frames["frame_trial"].values, return_counts=True)
        order = np.argsort(frames["frame_trial"].values, kind="stable")
        paths = np.split(frames.values[order], counts.cumsum()[:-1])
        return positions, np.array([at_phases(path, int(counts.min())) for path in paths])

    @property
    def is_within_subjects(self) -> bool:
        """Whether the latent spaces were fitted without each subject's mean posture."""
        published = settings_of(self.found).get("method") == "published"
        return not published and subjects_of(group(self.found, "observed_data")) is not None

    def omits_postures(self, positions: Integers) -> bool:
        """Whether a latent space of these trials lacks how their subjects' mean postures differ."""
        subjects = subjects_of(group(self.found, "observed_data").isel(trial=positions))
        n_subjects = 1 if subjects is None else int(subjects.max()) + 1
        return self.is_within_subjects and 1 < n_subjects < len(positions)

    def as_modelled(self, curves: Floats, positions: Integers) -> Floats:
        """The curves of the trials at `positions`, as a GPDM of those trials saw them."""
        subjects = subjects_of(group(self.found, "observed_data").isel(trial=positions))
        return without_offsets(curves, subjects) if self.is_within_subjects else curves

    def scores(self, node: int, latent_dim: int, name: str = "latent") -> tuple[Integers, Floats]:
        """The trials in a node's latent space, and each one's mean on a latent variable."""
        positions, paths = self.latent(node, name)
        if not isinstance(latent_dim, int | np.integer) or latent_dim not in range(paths.shape[2]):
            last = paths.shape[2] - 1
            raise ValueError(f"the latent variables are numbered 0 to {last}, not {latent_dim!r}")
        return positions, paths[:, :, latent_dim].mean(axis=1)


def at_phases(curves: Floats, n_phases: int) -> Floats:
    """`(..., time, channel)` curves at the middles of that many equal parts of the movement."""
    last = curves.shape[-2] - 1
    times = np.clip((np.arange(n_phases) + 0.5) * (last + 1) / n_phases - 0.5, 0, last)
    before = times.astype(np.int64)
    left, right = curves[..., before, :], curves[..., np.minimum(before + 1, last), :]
    return left + (times - before)[:, None] * (right - left)
