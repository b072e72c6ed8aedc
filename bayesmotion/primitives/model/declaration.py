"""The PyMC model of every family of primitives."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from bayesmotion.arrays import Floats
from bayesmotion.primitives.fit.laplace import Packing, log_likelihood
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.kernels import densities


def declare(form: Form) -> pm.Model:
    """The priors, then the likelihood of the standardised signals, with weights integrated out."""
    with pm.Model() as model:
        # Standard normals that set the sources' size or smoothness, or how much people differ.
        hyperparameters = np.empty(0)
        if form.n_hyperparameters:
            hyperparameters = pm.Normal("hyperparameters", shape=form.n_hyperparameters)

        # The sources, people's deviations from them, the noise, and any missing values.
        for name, prior in form.all_priors(hyperparameters, pt).items():
            _variable(name, prior)

        if isinstance(form, DelayedCourses):
            spread, shape = form.spread(hyperparameters, pt), (*form.values.shape[:2], form.order)
            pm.CustomDist(
                "delays", spread, logp=_delay_logp, random=densities.draw_delays, shape=shape
            )

        likelihood = Likelihood(form, Packing.of_points(form))
        pm.CustomDist(
            "y",
            pt.concatenate([model[name].ravel() for name in likelihood.packing.shapes]),
            np.zeros_like(form.values),  # tells PyMC the shape of a draw
            logp=lambda values, parameters, _: likelihood(parameters, values),
            random=likelihood.simulate,
            signature="(p),(n,c,t)->(n,c,t)",
            observed=form.values,
        )
    return model


class Likelihood(Op):
    """A form's log-likelihood as a PyTensor Op. Its second output is the gradient."""

    default_output = 0

    def __init__(self, form: Form, packing: Packing) -> None:
        self.form, self.packing = form, packing

    def make_node(self, parameters: Any, values: Any) -> Apply:
        inputs = [pt.as_tensor_variable(parameters), pt.as_tensor_variable(values)]
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Apply, inputs: list[Floats], outputs: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            value, gradients, _ = log_likelihood(
                self.form, self.packing.point(inputs[0]), inputs[1]
            )
        outputs[0][0], outputs[1][0] = np.array(value), self.packing.summed(gradients)

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, i, item) for i, item in enumerate(inputs)]
        return [cotangents[0] * outputs[1], grad_not_implemented(self, 1, inputs[1])]

    def simulate(
        self, parameters: Floats, _: Floats, rng: np.random.Generator, size: Any
    ) -> Floats:
        """Signals with new weights and new noise."""
        return self.form.simulate(self.packing.point(parameters), rng)


def _variable(name: str, prior: densities.Normal) -> Any:
    kind = type(prior)
    if kind is densities.Normal:
        return pm.Normal(name, prior.mean, prior.sd, shape=prior.shape)
    return pm.CustomDist(
        name,
        prior.mean,
        prior.sd,
        logp=lambda value, mean, sd: kind(mean, sd, ()).log_density(value, pt),
        random=lambda mean, sd, rng, size: kind(mean, sd, ()).draw(rng, size),
        shape=prior.shape,
    )


def _delay_logp(value: Any, spread: Any) -> Any:
    return densities.delay_log_density(value, spread, pt)
