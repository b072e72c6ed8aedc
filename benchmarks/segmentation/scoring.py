"""What the studies of moves and activities share."""

import argparse

import numpy as np
import pandas as pd

import bayesmotion as bm
from bayesmotion.segmentation.hits import count_hits


def segment(recording, scale="move", **options):
    options = {"draws": 200, "random_seed": 0, "progressbar": False} | options
    return bm.segment(recording, scale, **options)


def f1(found, truth, tolerance):
    total = len(found) + len(truth)
    return 2 * count_hits(found, truth, tolerance) / total if total else 1.0


def scores(result, truth, tolerance):
    table = bm.segment_table(result)[1:]
    covered = [((table["start_lower"] <= t) & (t <= table["start_upper"])).any() for t in truth]
    return {"f1": f1(table["start"], truth, tolerance), "covered": np.mean(covered)}


def calibration_errors(runs, tolerance):
    """The expected calibration error in ten bins, of windows and of the listed boundaries.

    `runs` are results with their true boundaries. Windows of twice the tolerance tile each
    recording, and state the share of draws with a boundary inside. Those below 0.05 are left out,
    since the many empty windows would hide any error. A listed boundary is right if a true one
    lies within the tolerance.
    """
    windows, listed, rows = [], [], []
    for result, truth in runs:
        draws = result["segmentations"].to_dataset().to_dataframe().query("start > 0")
        inside = draws.groupby(draws["start"] // int(2 * tolerance))["draw"].nunique()
        stated = (inside / result["posterior"].sizes["draw"])[lambda p: p >= 0.05]
        windows += zip(stated, stated.index.isin(truth // int(2 * tolerance)), strict=True)
        table = bm.segment_table(result)[1:]
        near = np.abs(table["start"].to_numpy()[:, None] - truth) <= tolerance
        listed += zip(table["probability"], near.any(axis=1), strict=True)
        rows.append(scores(result, truth, tolerance))

    def error(pairs):
        stated, happened = np.array(pairs, dtype=float).T
        bins = np.minimum(10 * stated, 9).astype(int)
        return np.abs(np.bincount(bins, stated - happened)).sum() / len(stated)

    errors = {"windows": error(windows), "n windows": len(windows), "listed": error(listed)}
    return errors | {"n listed": len(listed)} | pd.DataFrame(rows).mean().to_dict()


def run(studies, description):
    """Print the tables of the studies that the command line names, or of all."""
    by_name = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", choices=by_name)
    parser.add_argument("--n", type=int, default=10, help="simulations of each kind")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    for name in arguments.studies or by_name:
        table = by_name[name](arguments.n, np.random.default_rng(arguments.seed))
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)
