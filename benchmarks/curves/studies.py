"""Simulated studies that the regression model does not describe exactly."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

import bayesmotion as bm


def smooth(rng, n, phase, n_channels, shared):
    """Stationary Gaussian curves with a FWHM of 20% of the movement, in independent channels."""
    pad = len(phase) // 2
    white = rng.normal(size=(n, len(phase) + 2 * pad, n_channels))
    sd = 0.2 * len(phase) / 2.355
    return gaussian_filter1d(white, sd, axis=1)[:, pad:-pad] * np.sqrt(2 * np.sqrt(np.pi) * sd)


def low_rank(rng, n, phase, n_channels, shared):
    """Six fixed patterns that span all channels, as in whole-body coordination."""
    orders = np.arange(1, 5)[:, None]
    waves = np.sin(np.pi * orders * phase[:, None, None] + shared.uniform(0, 6.3, (4, n_channels)))
    sizes = np.array([3, 2, 1, 0.5])[:, None] / np.sqrt(np.arange(1, 7))[:, None, None] / 4
    patterns = np.einsum("tkc,jkc->jtc", waves, shared.normal(size=(6, 4, n_channels)) * sizes)
    return np.tensordot(rng.normal(size=(n, 6)), patterns, 1)


def bursts(rng, n, phase, n_channels, shared):
    """Log-normal curves that vary during one burst in each channel, as muscles' do."""
    burst = np.exp(-(((phase[:, None] - shared.uniform(0.2, 0.8, n_channels)) / 0.15) ** 2))
    skewed = np.exp(0.5 * smooth(rng, n, phase, n_channels, shared)) - np.exp(0.125)
    return (0.1 + 2 * burst) * skewed


def offsets(rng, n, phase, n_channels, shared):
    """Mostly a constant offset, as from placing markers, with correlated channels."""
    own = rng.normal(size=(n, 1, n_channels)) + 0.3 * smooth(rng, n, phase, n_channels, shared)
    return 0.8 * own + 0.6 * rng.normal(size=(n, 1, 1))


GENERATORS = smooth, low_rank, bursts, offsets


def bump(phase):
    """The shape of a planted effect."""
    return np.exp(-(((phase - 0.4) / 0.15) ** 2))


def four_conditions(seed, response, repeated, n_people=12):
    """No effect, in people whose own responses are `response`, a `(pattern, condition)` matrix."""
    rng, phase = np.random.default_rng(seed), np.linspace(0, 1, 21)

    def noise(n):
        generator = GENERATORS[seed % len(GENERATORS)]
        return generator(rng, n, phase, 1, np.random.default_rng([seed, 1]))

    n_cells = 4 * n_people
    counts = rng.choice([1, 1, 2, 4, 10], n_cells) if repeated else 1
    subject, x = np.divmod(np.repeat(np.arange(n_cells), counts), 4)
    values = noise(n_people)[subject] + 0.7 * noise(len(x))
    for pattern in response:
        values += pattern[x, None, None] * noise(n_people)[subject]
    return bm.as_trials(values, subject=subject, x=x.astype(str))


@dataclass(frozen=True)
class Study:
    """People in two groups, or each in two conditions. The term is `x` in both."""

    n_people: int
    n_channels: int = 1
    within: bool = False
    balanced: bool = False
    n_frames: int = 41
    trial_sd: float = 0.7

    def simulate(self, seed, effect=0.0, generator=None):
        """Trials with `effect * bump` in the first channel. Seeds take turns at generators."""
        rng, phase = np.random.default_rng(seed), np.linspace(0, 1, self.n_frames)
        generator = generator or GENERATORS[seed % len(GENERATORS)]

        def noise(n):
            return generator(rng, n, phase, self.n_channels, np.random.default_rng([seed, 1]))

        n_cells = self.n_people * (1 + self.within)
        counts = np.full(n_cells, 4) if self.balanced else rng.choice([1, 1, 2, 4, 10], n_cells)
        cell = np.repeat(np.arange(n_cells), counts)
        if self.within:
            subject, x = cell // 2, cell % 2
        else:
            share = 0.5 if self.balanced else 0.4
            subject, x = cell, 1 * (cell < round(share * self.n_people))
        values = 5 * np.sin(3 * phase[:, None] + np.arange(self.n_channels))
        values = values + noise(self.n_people)[subject] * (1 if self.within else 0.5)
        values += 0.35 * self.within * noise(n_cells)[cell] + self.trial_sd * noise(len(cell))
        values += 0.05 * rng.normal(size=values.shape)
        values[:, :, 0] += effect * x[:, None] * bump(phase)
        return bm.as_trials(values, subject=subject, x=x)
