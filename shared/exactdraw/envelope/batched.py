"""From a host's shapes to the (n, lanes) of `members`, and back.

Elements that share their parameters, as under a plate, share one lane and so all the set-up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.envelope import members
from exactdraw.envelope.members import Outcome
from exactdraw.envelope.target import Target, by_lanes, flatten, known


def sample(be: Backend, target: Target, key: Key, shape: Shape) -> Outcome:
    """Draws of `shape`, to which the target broadcasts."""
    return _apply(be, target, shape, lambda lanes, count: members.sample(be, lanes, key, count))


def summary(be: Backend, member: Callable[..., Outcome], target: Target, shape: Shape) -> Outcome:
    """A member that takes no value, broadcast to `shape`."""
    own = tuple(target.low.shape)
    result, fault = _apply(be, target, own, lambda lanes, _: _in_chunks(be, member, lanes))
    return be.xp.broadcast_to(result, shape), fault


def at(
    be: Backend, member: Callable[..., Outcome], target: Target, x: Array, shape: Shape
) -> Outcome:
    """A member at the values `x`, which broadcast with the batch `shape`."""
    xp = be.xp
    own = np.broadcast_shapes(tuple(x.shape), tuple(target.low.shape))
    x = xp.permute_dims(xp.broadcast_to(x, own), _lanes_last(target, own))

    def evaluate(lanes: Target, count: int) -> Outcome:
        return _in_chunks(be, member, lanes, xp.reshape(x, (count, -1)))

    result, fault = _apply(be, target, own, evaluate)
    return xp.broadcast_to(result, np.broadcast_shapes(own, shape)), fault


def expanded_shape(old: Sequence[int], new: Sequence[int]) -> Shape:
    """`new` as a batch shape, if `old` expands to it."""
    old, new = tuple(old), tuple(new)
    if len(new) < len(old) or any(
        a not in (1, b) for a, b in zip(old[::-1], new[::-1], strict=False)
    ):
        raise ValueError(f"Cannot expand a distribution of batch shape {old} to {new}.")
    return new


def check_probabilities(be: Backend, q: Any) -> None:
    if (q := known(be, q)) is not None and (outside := ~((q >= 0) & (q <= 1))).any():
        raise ValueError(f"icdf takes probabilities in [0, 1], but got {q[outside][0]}.")


def _apply(
    be: Backend, target: Target, shape: Shape, fn: Callable[[Target, int], Outcome]
) -> Outcome:
    xp, order = be.xp, _lanes_last(target, shape)
    if math.prod(shape) == 0:
        return xp.reshape(target.low, (-1,))[:0].reshape(shape), xp.zeros((), dtype=xp.int32)
    result, fault = fn(flatten(be, target), math.prod(shape) // math.prod(target.low.shape))
    result = xp.reshape(result, tuple(shape[axis] for axis in order))
    result = xp.permute_dims(result, tuple(np.argsort(order).tolist()))
    return result, xp.reshape(fault, target.low.shape)


def _lanes_last(target: Target, shape: Shape) -> Shape:
    """The axes of `shape`, with those along which the target varies at the end."""
    own = (1,) * (len(shape) - target.low.ndim) + tuple(target.low.shape)
    return tuple(sorted(range(len(shape)), key=lambda axis: own[axis] > 1))


def _in_chunks(
    be: Backend, member: Callable[..., Outcome], lanes: Target, *arrays: Array
) -> Outcome:
    return by_lanes(be, None, lambda _, *chunk: member(be, *chunk), be.chunks.lanes, lanes, *arrays)
