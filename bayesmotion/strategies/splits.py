"""The default method at each node of the motion tree: its best split, and whether that holds."""

from dataclasses import dataclass

from bayesmotion.arrays import Integers
from bayesmotion.strategies.mixture.profiled import Profiled
from bayesmotion.strategies.mixture.split import Split, divide
from bayesmotion.strategies.mixture.study import Study, indivisible
from bayesmotion.strategies.tree import SUPPORTED, Node, grow_tree


@dataclass(frozen=True)
class NodeFit:
    """What was found in a node."""

    profiled: Profiled
    split: Split | None  # its best one, whether or not the tree follows it
    holds: bool

    @property
    def labels(self) -> Integers | None:
        """Each member's side of the split."""
        return self.split.labels if self.split else None


def split_nodes(
    study: Study,
    n_strategies: int | None,
    max_depth: int | None,
    n_latent: int | None,
    progressbar: bool,
) -> list[Node[NodeFit]]:
    """The motion tree, for checked arguments of `find_strategies`."""
    performers = study.performers

    def examine(members: Integers, top: bool) -> NodeFit:
        given = n_strategies if top and n_strategies != 1 else None
        subjects = None if study.subjects is None else study.subjects[members]
        profiled = Profiled.of(study.curves[members], n_latent, None, given or 1, subjects)
        split = divide(profiled, given, performers.among(members), top)
        if split is None and given:
            raise indivisible(given)
        if top and n_strategies is not None:
            return NodeFit(profiled, split, n_strategies > 1)
        return NodeFit(profiled, split, split is not None and split.support > SUPPORTED)

    return grow_tree(len(study.curves), examine, max_depth, progressbar)
