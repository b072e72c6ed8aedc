"""Default NUTS against Laplace, on an HMM of 25 simulated lifts (3 channels, 8 states)."""

import argparse
import time

import bayesmotion as bm
from benchmarks.hmm.calibration import CHANNELS, N_STATES

SAMPLE = ("chain", "draw")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 107))
    model = bm.HMM(N_STATES)
    print(
        "| seed | r-hat | bulk ESS | divergences | NUTS s | Laplace s | largest gap in means, SDs |"
    )
    print("|---|---|---|---|---|---|---|")
    for seed in parser.parse_args().seeds:
        lifts = bm.simulate.lifts(n_subjects=5, n_repetitions=5, random_seed=seed).sel(
            channel=CHANNELS
        )
        model.fit(lifts, "laplace", draws=100, progressbar=False)  # loads the kernels
        fits, seconds = {}, {}
        for method in ("nuts", "laplace"):
            start = time.perf_counter()
            fits[method] = model.fit(lifts, method, random_seed=seed, progressbar=False)
            seconds[method] = time.perf_counter() - start
        gaps = []
        for group in ("posterior", "unadjusted_posterior"):
            exact, fast = (fits[method][group]["state_mean"] for method in fits)
            gaps.append(
                float((abs(fast.mean(SAMPLE) - exact.mean(SAMPLE)) / exact.std(SAMPLE)).max())
            )
        fit = fits["nuts"]["fit"].to_dataset()
        print(
            f"| {seed} | {fit['r_hat']:.3f} | {fit['ess_bulk']:.0f} | {fit['divergences']:d} "
            f"| {seconds['nuts']:.1f} | {seconds['laplace']:.2f} "
            f"| {gaps[0]:.2f} (unadjusted {gaps[1]:.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
