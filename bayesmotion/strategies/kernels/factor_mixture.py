"""A Gaussian mixture whose groups share a few axes of continuous variation.

    row | group k  ~  Normal(means[k], loadings @ loadings.T + diag(variances[k]))

Rows are standardised `(trial, feature)` arrays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.partitions import CONCENTRATION, RATE, SHAPE, principal_scores

MEAN_SD = 2.0  # a small group's mean can lie a few SDs from that of all trials
LOADING_SD = 0.5  # no axis can carry more than a feature's whole SD of 1


@dataclass(frozen=True)
class Mixture:
    """The parameters, as arrays or as PyTensor variables."""

    shares: Any  # (group,)
    means: Any  # (group, feature)
    variances: Any  # (group, feature)
    loadings: Any  # (feature, axis)

    def log_joint(self, rows: Any, xp: Any = np) -> Any:
        """`log p(row, group)` as `(trial, group)`. `xp` is `numpy` or `pytensor.tensor`."""
        return self.condition(rows, xp)[0]

    def condition(self, rows: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """The log joint, and the axis scores' posterior means and covariance in each group."""
        residuals = rows[None] - self.means[:, None]
        weighted = self.loadings[None] / self.variances[:, :, None]
        precision = xp.eye(self.loadings.shape[1]) + self.loadings.T @ weighted
        covariance = xp.linalg.inv(precision)
        projected = residuals @ weighted
        scores = projected @ covariance
        distance = (residuals**2 @ (1 / self.variances)[:, :, None])[:, :, 0]
        distance = distance - (scores * projected).sum(axis=2)
        volume = xp.log(2 * np.pi * self.variances).sum(axis=1) + xp.log(xp.linalg.det(precision))
        return (xp.log(self.shares) - volume / 2) - distance.T / 2, scores, covariance

    def log_prior(self) -> float:
        """The log prior density, up to `log_prior_constant`."""
        return float(
            (CONCENTRATION - 1) * np.log(self.shares).sum()
            - (self.means**2).sum() / (2 * MEAN_SD**2)
            - (self.loadings**2).sum() / (2 * LOADING_SD**2)
            - ((SHAPE + 1) * np.log(self.variances) + RATE / self.variances).sum()
        )

    def log_prior_constant(self, n_loadings: int) -> float:
        """The priors' normalisers, with that many loadings free."""
        n_groups = len(self.shares)
        normal = -np.log(2 * np.pi * np.array([MEAN_SD, LOADING_SD]) ** 2) / 2
        return float(
            gammaln(n_groups * CONCENTRATION)
            - n_groups * gammaln(CONCENTRATION)
            + self.means.size * (normal[0] + SHAPE * np.log(RATE) - gammaln(SHAPE))
            + n_loadings * normal[1]
        )

    def log_posterior(
        self, rows: Floats, labels: Integers | None = None
    ) -> tuple[float, "Mixture"]:
        """The log-likelihood, of any `labels` too, plus `log_prior`, and its gradient."""
        log_joint, scores, covariance = self.condition(rows)
        if labels is not None:
            log_joint = np.where(labels[:, None] == np.arange(len(self.shares)), log_joint, -np.inf)
        log_density = logsumexp(log_joint, axis=1)
        weights = np.exp(log_joint.T - log_density)[:, :, None]
        counts, variances = weights.sum(axis=1), self.variances
        pull = (rows - self.means[:, None] - scores @ self.loadings.T) / variances[:, None]
        shrunk = self.loadings @ covariance / variances[:, :, None]
        precision = (1 - (shrunk * self.loadings).sum(axis=2)) / variances
        gradient = Mixture(
            (counts[:, 0] + CONCENTRATION - 1) / self.shares,
            (weights * pull).sum(axis=1) - self.means / MEAN_SD**2,
            ((weights * pull**2).sum(axis=1) - counts * precision) / 2
            + (RATE / variances - SHAPE - 1) / variances,
            ((weights * pull).mT @ scores - counts[:, :, None] * shrunk).sum(axis=0)
            - self.loadings / LOADING_SD**2,
        )
        return float(log_density.sum()) + self.log_prior(), gradient


def start_mixture(rows: Floats, labels: Integers, n_axes: int) -> Mixture:
    """The groups' own moments, with the principal axes of what they leave unexplained."""
    member = np.eye(labels.max() + 1)[labels]
    counts = member.sum(axis=0)
    means = member.T @ rows / counts[:, None]
    residuals = rows - means[labels]
    scores, _ = principal_scores(residuals, n_axes)
    scores = np.pad(scores, ((0, 0), (0, n_axes - scores.shape[1])))
    loadings = residuals.T @ scores / len(rows)
    squares = member.T @ (residuals - scores @ loadings.T) ** 2
    return Mixture(counts / len(rows), means, modal_variances(squares, counts), loadings)


def fit_mixture(
    rows: Floats, mixture: Mixture, tolerance: float, max_iterations: int
) -> tuple[Mixture, bool, int]:
    """Climb to a posterior mode by EM, until a step gains under `tolerance` nats per value.

    Also says whether it got there, and in how many steps.
    """
    n_groups, n_axes = len(mixture.shares), mixture.loadings.shape[1]
    prior_precision = np.diag(np.repeat([MEAN_SD**-2, LOADING_SD**-2], [n_groups, n_axes]))
    indicators = np.broadcast_to(np.eye(n_groups)[:, None], (n_groups, len(rows), n_groups))
    squared_rows, previous = rows**2, -np.inf
    for iteration in range(max_iterations):
        stop_if_cancelled()
        log_joint, scores, covariance = mixture.condition(rows)
        log_density = logsumexp(log_joint, axis=1)
        objective = log_density.sum() + mixture.log_prior()
        if objective - previous < tolerance * rows.size:
            return mixture, True, iteration
        previous = objective
        weights = np.exp(log_joint.T - log_density)
        counts = weights.sum(axis=1)

        # Each feature is a weighted regression on the group indicators and the axis scores.
        design = np.concatenate([indicators, scores], axis=2)
        weighted = (design * weights[:, :, None]).transpose(0, 2, 1)
        moments, cross = weighted @ design, weighted @ rows
        moments[:, n_groups:, n_groups:] += counts[:, None, None] * covariance
        precision = 1 / mixture.variances
        normal = np.tensordot(precision.T, moments, 1) + prior_precision
        target = (cross * precision[:, None]).sum(axis=0).T
        solved = np.linalg.solve(normal, target[:, :, None])[:, :, 0].T
        squares = weights @ squared_rows + ((moments @ solved - 2 * cross) * solved).sum(axis=1)
        shares = counts + CONCENTRATION - 1
        mixture = Mixture(
            shares / shares.sum(),
            solved[:n_groups],
            modal_variances(squares, counts),
            solved[n_groups:].T,
        )
    return mixture, False, max_iterations


def modal_variances(squares: Floats, counts: Floats) -> Floats:
    """The most probable `(group, feature)` variances, given sums of squared residuals."""
    return (squares + 2 * RATE) / (counts[:, None] + 2 * SHAPE + 2)
