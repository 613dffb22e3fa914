"""The core's one bounded loop, and its one way to work on a long axis in chunks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from exactdraw.backend import Array, Backend, Key, State

Results = TypeVar("Results", bound=Array | tuple[Array, ...])


def iterate(
    be: Backend,
    unfinished: Callable[[State], Array],
    step: Callable[[State], State],
    state: State,
    limit: int,
    *,
    differentiable: bool = False,
) -> State:
    """Apply `step` to `state` while `unfinished`, and at most `limit` times.

    The loop runs in Python for as long as the test is concrete. The host traces the rest.

    Args:
        be: The backend.
        unfinished: Maps a state to one boolean.
        step: Maps a state to the next, with the same shapes.
        state: The first state.
        limit: The most steps to take.
        differentiable: Whether gradients must pass through a traced loop, which then has the
            length `limit` and skips the steps that are not needed.

    Returns:
        The last state, which is unfinished only if the limit was reached.
    """
    while limit > 0 and be.is_concrete(more := unfinished(state)):
        if not more:
            return state
        state = step(state)
        limit -= 1
    if limit <= 0:
        return state

    if be.traces_loops and not differentiable:
        return be.while_loop(
            lambda loop: (loop[0] < limit) & unfinished(loop[1]),
            lambda loop: (loop[0] + 1, step(loop[1])),
            (0, state),
        )[1]

    def step_or_skip(state: State, _: None) -> tuple[State, None]:
        return be.cond(unfinished(state), lambda: step(state), lambda: state), None

    # Unless it is recomputed, even a step that is skipped keeps a workspace for the gradient.
    return be.scan(be.recomputed(step_or_skip), state, length=limit)[0]


def in_chunks(
    be: Backend, fn: Callable[..., Results], arrays: Sequence[Array], size: int, axis: int = 0
) -> Results:
    """`fn(*arrays)`, computed a chunk at a time so that its workspace stays small.

    Args:
        be: The backend.
        fn: Treats each position along `axis` on its own. It returns an array or a plain tuple of
            them, which have that axis too.
        arrays: Arrays of one length along `axis`.
        size: The most positions in a chunk.
        axis: 0 or -1.
    """
    return draw_in_chunks(be, None, lambda _, *chunk: fn(*chunk), arrays, size, axis)


def draw_in_chunks(
    be: Backend,
    key: Key,
    draw: Callable[..., Results],
    arrays: Sequence[Array],
    size: int,
    axis: int = 0,
) -> Results:
    """`in_chunks` for `draw(key, *arrays)`, which gets a key of its own for each chunk."""
    xp = be.xp
    length = int(arrays[0].shape[axis])
    count = math.ceil(length / max(size, 1))
    if count <= 1:
        return draw(key, *arrays)
    width = math.ceil(length / count)
    keys = None if key is None else be.split(key, count)

    def part(x: Array, start: int, stop: int) -> Array:
        return x[start:stop] if axis == 0 else x[..., start:stop]

    if not be.traces_loops:
        chunks = ([part(x, i * width, (i + 1) * width) for x in arrays] for i in range(count))
        results = [draw(keys and keys[i], *chunk) for i, chunk in enumerate(chunks)]
        return _map_results(lambda *parts: xp.concat(parts, axis=axis), *results)

    # A traced loop needs chunks of one shape, so the last position is repeated to fill them.
    def cut(x: Array) -> Array:
        filling = xp.repeat(part(x, length - 1, length), count * width - length, axis=axis)
        x = xp.concat([x, filling], axis=axis)
        if axis == 0:
            return xp.reshape(x, (count, width, *x.shape[1:]))
        return xp.moveaxis(xp.reshape(x, (*x.shape[:-1], count, width)), -2, 0)

    def join(x: Array) -> Array:
        if axis == 0:
            return xp.reshape(x, (count * width, *x.shape[2:]))[:length]
        x = xp.moveaxis(x, 0, -2)
        return xp.reshape(x, (*x.shape[:-2], count * width))[..., :length]

    _, stacked = be.scan(lambda _, chunk: (None, draw(*chunk)), None, (keys, *map(cut, arrays)))
    return _map_results(join, stacked)


def _map_results(fn: Callable[..., Array], *results: Results) -> Results:
    mapped: Any = tuple(map(fn, *results)) if isinstance(results[0], tuple) else fn(*results)
    return cast(Results, mapped)
