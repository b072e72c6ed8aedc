import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.io.results import make_result


def planted_result(n_trials, branching=(2, 2, 2), supported_levels=2, n_latent=3):
    """A result with a known tree, whose nodes at each level have that many children."""
    rng = np.random.default_rng(0)
    groups, parents, depths = [np.arange(n_trials)], [-1], [0]
    for node, group in enumerate(groups):  # grows as it goes, so breadth first
        if depths[node] < len(branching) and len(group) >= 2 * branching[depths[node]]:
            for part in np.array_split(group, branching[depths[node]]):
                groups.append(part)
                parents.append(node)
                depths.append(depths[node] + 1)
    member = np.array([np.isin(np.arange(n_trials), group) for group in groups])
    depth = np.array(depths)
    top = np.flatnonzero(depth == min(supported_levels, depth.max(), 1))
    label = member[top].argmax(axis=0)
    tree = {
        "member": (("node", "trial"), member),
        "parent_node": ("node", parents),
        "depth": ("node", depth),
        "supported": ("node", depth <= supported_levels),
        "support": ("node", np.select([depth == 0, depth < supported_levels], [1, 0.87], 0.2)),
    }
    phase = np.linspace(0, 2, 12)[:, None]
    paths = [
        np.cos(phase + np.arange(n_latent)) * (1 + k) + rng.normal(0, 0.1, n_latent) for k in label
    ]
    trials = bm.as_trials(
        paths,
        subject=[f"$s_{i % 10}^$" for i in range(n_trials)],
        mass=rng.normal(70, 9, n_trials),
        file=[f"a/long/way/to/the/recordings/of/the/study/{i}.csv" for i in range(n_trials)],
    ).assign_attrs(source="simulated")
    frames = {
        "frame_trial": ("frame", np.repeat(np.arange(n_trials), 12)),
        "frame_time": ("frame", np.tile(np.arange(12), n_trials)),
    }
    latent = xr.Dataset({"latent": (("frame", "latent_dim"), np.vstack(paths))}, frames)
    strategies = {"label": ("trial", label), "strategy_node": ("strategy", top)}
    nodes = {
        f"nodes/{node}": latent.isel(frame=np.repeat(member[node], 12))
        for node in {0, *parents[1:]}
    }
    results = {
        "tree": xr.Dataset(tree),
        "strategies": xr.Dataset(strategies, trials["trial"].coords),
        "observed_data": xr.Dataset({"trials": trials}),
    }
    return make_result("strategies", {}, results | nodes)


@pytest.fixture
def planted():
    yield planted_result
    plt.close("all")
