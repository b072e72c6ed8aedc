"""A kernel that returns log densities with their gradients, as a PyTensor Op."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key


class KernelOp(Op):
    """Wraps `kernel(*parameters, *constants) -> (values, *gradients)`; calling it gives `values`.

    `values` has one log density per independent unit, or has length 1. A parameter that the units
    share has a gradient of shape `(unit, *parameter.shape)`. One whose first axis is the unit has a
    gradient of its own shape. Every input reaches the kernel as an array.

    Parameters
    ----------
    kernel
        A module-level function. Pass the data as `pm.Data`, and the compiled graph is cached for
        all data. Chains run in parallel while the kernel releases the GIL.
    shared
        For each parameter, whether the units share it.
    """

    __props__ = ("kernel", "shared")
    default_output = 0

    def __init__(self, kernel: Callable[..., tuple[Any, ...]], shared: Sequence[bool]) -> None:
        self.kernel, self.shared = kernel, tuple(shared)

    def __str__(self) -> str:
        return f"KernelOp{{{self.kernel.__name__}}}"

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor_variable(item) for item in inputs]
        n = len(self.shared)
        parameters = [tensor.astype("float64") for tensor in tensors[:n]]
        gradients = [
            pt.tensor(dtype="float64", shape=(None,) * (parameter.ndim + shared))
            for parameter, shared in zip(parameters, self.shared, strict=True)
        ]
        return Apply(self, parameters + tensors[n:], [pt.dvector(), *gradients])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        for output, result in zip(outputs, _call(self.kernel, tuple(inputs)), strict=True):
            output[0] = result

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        if not all(isinstance(c.type, DisconnectedType) for c in cotangents[1:]):
            return [grad_not_implemented(self, i, item) for i, item in enumerate(inputs)]
        pulled = []
        for parameter, gradient, shared in zip(inputs, outputs[1:], self.shared, strict=False):
            weighted = pt.shape_padright(cotangents[0], gradient.ndim - 1) * gradient
            total = weighted.sum(axis=0) if shared else weighted
            pulled.append(pt.specify_shape(total, parameter.type.shape))
        return pulled + [DisconnectedType()() for _ in inputs[len(pulled) :]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i < len(self.shared)] * len(node.outputs) for i in range(len(node.inputs))]


def _call(kernel: Callable[..., tuple[Any, ...]], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Contiguous, writable arrays in and out, so that one compiled signature serves every call."""
    results = kernel(*(np.require(item, requirements=["C", "W"]) for item in inputs))
    return tuple(np.require(result, float, ["C", "W"]) for result in results)


@register_funcify_and_cache_key(KernelOp)
def _numba_form(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    """Call the kernel through Python, since linking it into the graph would compile it again."""
    module, name, n_dims = op.kernel.__module__, op.kernel.__name__, [o.ndim for o in node.outputs]
    returned = numba.types.Tuple([numba.types.Array(numba.float64, n, "C") for n in n_dims])

    @numba_njit
    def form(*inputs: Any) -> Any:
        with numba.objmode(results=returned):
            results = _call_by_name(module, name, inputs)
        return results  # noqa: RET504  (objmode types its result by this name)

    return form, hashlib.sha256(repr((module, name, n_dims)).encode()).hexdigest()


def _call_by_name(module: str, name: str, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return _call(getattr(import_module(module), name), inputs)
