"""Loops that run in Python, with a progress bar, unless the host is tracing them.

Their steps are compiled in parts, so a part that does not touch the user's density is compiled
once for all densities.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tqdm.auto import tqdm

from exactdraw.backend import Array, Backend, Key, State

Function = TypeVar("Function", bound=Callable[..., Any])
_SECONDS_BEFORE_BAR = 2.0


def compiled(fn: Function) -> Function:
    """Let the backend, which is the first argument of `fn`, compile it."""

    @functools.wraps(fn)
    def call(backend: Backend, *args: Any, **static: Any) -> Any:
        return backend.compile(fn)(backend, *args, **static)

    return cast(Function, call)


@compiled
def _fork(backend: Backend, key: Key) -> tuple[Key, ...]:
    return tuple(backend.split(key))


def progress_bar(label: str, total: int, shown: bool) -> tqdm:
    """A bar that appears only if the work takes long."""
    return tqdm(desc=label, total=total, delay=_SECONDS_BEFORE_BAR, disable=not shown)


def run_while(
    backend: Backend,
    unfinished: Callable[[State], Array],
    step: Callable[[Key, State], State],
    key: Key,
    state: State,
) -> State:
    """Apply `step`, with a fresh key each time, while `unfinished`."""

    def advance(carry: tuple[Key, State]) -> tuple[Key, State]:
        key, step_key = _fork(backend, carry[0])
        return key, step(step_key, carry[1])

    while backend.is_concrete(more := unfinished(state)):
        if not more:
            return state
        key, state = advance((key, state))
    return backend.while_loop(lambda carry: unfinished(carry[1]), advance, (key, state))[1]


def repeat(
    backend: Backend,
    step: Callable[[Key, Array, State], State],
    key: Key,
    state: State,
    times: int,
) -> State:
    """Apply `step(key, index, state)` for each index below `times`."""

    def advance(key: Key, carry: tuple[Array, State]) -> tuple[Array, State]:
        return carry[0] + 1, step(key, *carry)

    start = (backend.xp.asarray(0), state)
    return run_while(backend, lambda carry: carry[0] < times, advance, key, start)[1]
