"""From a host's shapes to the (n, lanes) of `members`, and back.

Elements that share their parameters, as under a plate, share one lane and so all the set-up.
"""

import math
from collections.abc import Callable

import numpy as np

from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.envelope import members
from exactdraw.envelope.faults import raise_any
from exactdraw.envelope.members import Outcome
from exactdraw.envelope.target import Target, by_lanes, flatten

Member = Callable[..., Outcome]
"""A function of `members`."""


def sample(be: Backend, target: Target, key: Key, *, shape: Shape) -> Outcome:
    """Draws of `shape`, to which the target broadcasts."""
    return _on_lanes(be, target, shape, lambda lanes, count: members.sample(be, lanes, key, count))


def summary(be: Backend, target: Target, *, member: Member, shape: Shape) -> Outcome:
    """A member that takes no value, broadcast to `shape`."""
    own_shape = tuple(target.low.shape)
    result, fault = _on_lanes(be, target, own_shape, lambda lanes, _: _in_chunks(be, member, lanes))
    return be.xp.broadcast_to(result, shape), fault


def at(be: Backend, target: Target, x: Array, *, member: Member, shape: Shape) -> Outcome:
    """A member at the values `x`, which broadcast with the batch `shape`."""
    xp = be.xp
    own_shape = np.broadcast_shapes(tuple(x.shape), tuple(target.low.shape))
    x = xp.permute_dims(xp.broadcast_to(x, own_shape), _lanes_last(target, own_shape))

    def evaluate(lanes: Target, count: int) -> Outcome:
        return _in_chunks(be, member, lanes, xp.reshape(x, (count, -1)))

    result, fault = _on_lanes(be, target, own_shape, evaluate)
    return xp.broadcast_to(result, np.broadcast_shapes(own_shape, shape)), fault


def checked(be: Backend, outcome: Outcome) -> Array:
    """The result of a member. A fault raises, unless the host is tracing."""
    result, fault = outcome
    raise_any(be, fault)
    return result


def _on_lanes(
    be: Backend, target: Target, shape: Shape, fn: Callable[[Target, int], Outcome]
) -> Outcome:
    """`fn(flat target, n)`, with its result of shape (n, lanes) brought to `shape`."""
    xp = be.xp
    if math.prod(shape) == 0:
        nothing = xp.reshape(target.low, (-1,))[:0]
        return xp.reshape(nothing, shape), xp.zeros((), dtype=xp.int32)
    order = _lanes_last(target, shape)
    result, fault = fn(flatten(be, target), math.prod(shape) // math.prod(target.low.shape))
    result = xp.reshape(result, tuple(shape[axis] for axis in order))
    result = xp.permute_dims(result, tuple(np.argsort(order).tolist()))
    return result, xp.reshape(fault, target.low.shape)


def _lanes_last(target: Target, shape: Shape) -> Shape:
    """The axes of `shape`, with those along which the target varies at the end."""
    sizes = (1,) * (len(shape) - target.low.ndim) + tuple(target.low.shape)
    return tuple(sorted(range(len(shape)), key=lambda axis: sizes[axis] > 1))


def _in_chunks(be: Backend, member: Member, lanes: Target, *arrays: Array) -> Outcome:
    return by_lanes(be, None, lambda _, *chunk: member(be, *chunk), be.chunks.lanes, lanes, *arrays)
