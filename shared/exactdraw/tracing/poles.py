"""Keeping the gradient finite where a function is singular in one element.

A Poisson rate of `z * exp(eta)` is 0 where z is. The slope of its log is infinite there, and
although that element has no weight, zero times infinity would spoil the gradient of every site.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from exactdraw.backend import Array, Backend
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node, Pole

POLES = {
    "log": Pole(0, 0.0),
    "log1p": Pole(0, -1.0),
    "sqrt": Pole(0, 0.0),
    "xlogy": Pole(1, 0.0),
    "xlog1py": Pole(1, -1.0),
    "special_xlog1py": Pole(1, -1.0),
}
"""By the hosts' names of the functions."""


def guard(be: Backend, outputs: Iterable[Node], discrete: Collection[Any]) -> None:
    """Give no slope to an argument at its pole, wherever data or labels may put it there."""
    for node in graph.ancestry(outputs):
        if node.pole is None or len(node.args) <= node.pole.argument:
            continue
        argument = node.args[node.pole.argument]
        has_slope = not argument.inputs <= set(discrete)
        if has_slope and (argument.size > 1 or argument.depends_on(discrete)):
            node.run = partial(_guarded, be, node.run, node.pole)
            node.signature = node.signature and (node.signature, node.pole)


def _guarded(be: Backend, run: Any, pole: Pole, *arrays: Array) -> Array:
    given = list(arrays)
    given[pole.argument] = be.flat_at(given[pole.argument], pole.value)
    return run(*given)
