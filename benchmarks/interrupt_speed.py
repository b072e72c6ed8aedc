"""How soon Ctrl-C stops each long fit. Each runs in a child process, which is sent SIGINT.

A child first runs its fit on little data, so that the signal meets the fit and not the compiler.
Names on the command line choose among the fits.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import bayesmotion as bm
from benchmarks import timing
from benchmarks.workflows import lifts, mixture, stream, walk

DELAYS = (1.0,) if timing.QUICK else (1.0, 3.0)  # seconds into the fit
TARGET = 3  # seconds


def sampled(model: object, trials: object, n_draws: int) -> Callable[..., object]:
    return partial(model.fit, trials, "nuts", draws=n_draws, tune=50)


def arm() -> object:
    return bm.simulate.two_link(n_trials=3, random_seed=0)[:, ::8, :2]


# name: the call at a given size, a small size, and one that takes many seconds
FITS: dict[str, tuple[Callable[[int], Callable[..., object]], int, int]] = {
    "find_strategies": (lambda n: partial(bm.find_strategies, lifts(n)), 8, 960),
    "moves": (lambda n: partial(bm.segment, stream(n)), 600, 432_000),
    "activities": (lambda n: partial(bm.segment, stream(n), scale="activity"), 600, 864_000),
    "cycles": (lambda n: partial(bm.segment, walk(n), scale="cycle"), 600, 432_000),
    "select_model": (
        lambda n: partial(bm.select_model, mixture(n), orders=range(1, 2 + n // 350)),
        20,
        2500,
    ),
    "order_study": (lambda n: partial(bm.order_study, "amm", 0.15, n, orders=[2]), 1, 500),
    "HMM": (lambda n: partial(bm.HMM("auto", max_states=n // 4).fit, lifts(n)), 8, 480),
    "GPDM": (lambda n: partial(bm.GPDM(3, max_iterations=10 * n).fit, lifts(n)), 1, 480),
    "NUTS_HMM": (lambda n: sampled(bm.HMM(3), arm(), n), 10, 10**6),
    "NUTS_GPDM": (lambda n: sampled(bm.GPDM(2), arm()[:1], n), 10, 10**5),
    "NUTS_PyMC": (lambda n: sampled(bm.PPCA(2), mixture(20), n), 10, 10**5),
}


def child(name: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    make, small, large = FITS[name]
    warm_up = timing.seconds(lambda: make(small)(**timing.QUIET))
    if name == "NUTS_PyMC":  # it compiles in every run, and the signal should meet its sampling
        warm_up = timing.seconds(lambda: make(small)(**timing.QUIET))
    call = make(large)
    for _ in DELAYS:
        try:
            print(warm_up if name == "NUTS_PyMC" else 0, flush=True)
            call(**timing.QUIET)
            print("returned", flush=True)
        except KeyboardInterrupt:
            stopped = time.process_time()
            time.sleep(0.2)
            print("busy" if time.process_time() - stopped > 0.1 else "stopped", flush=True)


def stopping(name: str) -> str:
    command = [sys.executable, "-m", __spec__.name, "--child", name, *["--quick"] * timing.QUICK]
    waits = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for delay in DELAYS:
            time.sleep(float(process.stdout.readline()) + delay)
            process.send_signal(signal.SIGINT)
            sent = time.perf_counter()
            if (outcome := process.stdout.readline().strip()) != "stopped":
                process.kill()
                return f"FAILED: {outcome or 'crashed'}"
            waits.append(time.perf_counter() - sent - 0.2)
    return timing.shown(max(waits))


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if not word.startswith("--")]
    if "--child" in sys.argv:
        child(*names)
    else:
        print("| fit | longest wait after Ctrl-C | target |\n|---|---|---|")
        for name in names or FITS:
            print(f"| {name} | {stopping(name)} | {TARGET} s |", flush=True)
