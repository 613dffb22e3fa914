"""Straight-line torch code, replayed without Python between its operations.

A Gibbs update is hundreds of operations on small tensors, where the interpreter, `vmap` and
autograd cost more than the arithmetic. Recording it once leaves only the operations that matter.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from exactdraw.backend import Array
from exactdraw.tracing.graph import Node, Program
from exactdraw_pyro.infer import tracing


class Compiled:
    """`fn`, for arguments that are tuples and dicts of tensors and None, of fixed shapes."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._versions: dict[int, tuple[Any, Any]] = {}

    def __call__(self, *args: Any) -> Any:
        tensors = _leaves(args, [])
        if len(tensors) not in self._versions:
            self._versions[len(tensors)] = self._record(args, tensors)
        script, outputs = self._versions[len(tensors)]
        with torch.jit.optimized_execution(False):
            return _fill(outputs, iter(script(*tensors)))

    def _record(self, args: Any, tensors: list[Array]) -> tuple[Any, Any]:
        inputs = dict(enumerate(tensors))
        outputs = tracing.trace(
            lambda x: self._fn(*_fill(args, iter(x.values()))), inputs, differentiable=False
        )
        program = Program([node for node in _leaves(outputs, []) if node.inputs])
        return _script(lambda *x: tuple(program(dict(enumerate(x)))), tensors), outputs


def _script(replay: Callable[..., Any], examples: list[Array]) -> Callable[..., Any]:
    """TorchScript's interpreter is twice as fast as Python's, but it lacks a few operations."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            return torch.jit.trace(replay, tuple(x.clone() for x in examples), check_trace=False)
        except RuntimeError:
            return replay


# torch's own pytree functions would take longer than many of the scripts.


def _leaves(tree: Any, found: list[Any]) -> list[Any]:
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else [tree]
    ):
        if isinstance(child, (torch.Tensor, Node)):
            found.append(child)
        elif child is not None:
            _leaves(child, found)
    return found


def _fill(tree: Any, leaves: Any) -> Any:
    if isinstance(tree, tuple):
        children = [_fill(child, leaves) for child in tree]
        return tuple.__new__(type(tree), children)
    if isinstance(tree, dict):
        return {key: _fill(child, leaves) for key, child in tree.items()}
    if isinstance(tree, Node) and tree.is_constant:
        return tree.value
    return None if tree is None else next(leaves)
