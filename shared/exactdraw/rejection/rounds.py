"""Work that is done in rounds, which run in Python unless the host is tracing them.

A round is compiled in parts, so a part that does not touch the user's density is compiled once for
all densities.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tqdm.auto import tqdm

from exactdraw.backend import Array, Backend, Key, State
from exactdraw.loops import iterate

Function = TypeVar("Function", bound=Callable[..., Any])
_SECONDS_BEFORE_BAR = 2.0


def compiled(fn: Function) -> Function:
    """Have the backend, which is the first argument of `fn`, compile it."""

    @functools.wraps(fn)
    def call(be: Backend, *args: Any, **static: Any) -> Any:
        return be.compile(fn)(be, *args, **static)

    return cast(Function, call)


def progress_bar(label: str, total: int, shown: bool) -> tqdm:
    """A bar that appears only if the work takes long."""
    return tqdm(desc=label, total=total, delay=_SECONDS_BEFORE_BAR, disable=not shown)


def run_rounds(
    be: Backend,
    key: Key,
    step: Callable[[Key, Array, State], State],
    state: State,
    limit: int,
    unfinished: Callable[[State], Array] | None = None,
) -> State:
    """`loops.iterate` for `step(key, index, state)`, which gets a fresh key in each round.

    Without `unfinished`, all of the `limit` rounds are run. `key` is None if `step` draws nothing.
    """

    def more(loop: tuple[Key, Array, State]) -> Array:
        _, index, state = loop
        return index < limit if unfinished is None else unfinished(state)

    def advance(loop: tuple[Key, Array, State]) -> tuple[Key, Array, State]:
        key, index, state = loop
        key, round_key, next_index = _next_round(be, key, index)
        return key, next_index, step(round_key, index, state)

    return iterate(be, more, advance, (key, be.xp.asarray(0), state), limit)[2]


@compiled
def _next_round(be: Backend, key: Key, index: Array) -> tuple[Key, Key, Array]:
    key, round_key = (None, None) if key is None else be.split(key)
    return key, round_key, index + 1
