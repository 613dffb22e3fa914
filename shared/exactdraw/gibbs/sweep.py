"""A plan of moves, and one pass through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.model import Model, Values

Statistics = dict[str, Array]

_LONGEST_WAIT = 30


class Clock(NamedTuple):
    """Where the chain stands. A move may change its tuning only while `warming`."""

    step: Array
    num_warmup: int

    @property
    def warming(self) -> Array:
        return self.step < self.num_warmup

    @property
    def halfway(self) -> Array:
        return self.step == self.num_warmup // 2


class Move:
    """A Markov step on `task.sites`. Whatever it learns lives in its tuning, a tree of arrays."""

    label: str
    """The name that `explain` prints."""
    statistics: tuple[str, ...] = ()
    """The scalars that `step` reports. A "diverging" is merged into that of the sweep."""

    def __init__(self, model: Model, task: "Task", num_warmup: int) -> None:
        self.model, self.be, self.xp = model, model.be, model.be.xp
        self.task, self.num_warmup = task, num_warmup
        self.changes = task.sites

    def init(self, key: Key, values: Values) -> Any:
        """The tuning to start from."""
        return ()

    def step(
        self, key: Key, values: Values, tuning: Any, clock: Clock
    ) -> tuple[Values, Any, Statistics]:
        raise NotImplementedError


@dataclass(frozen=True)
class Task:
    """One entry of a plan. It holds for any data, so it can outlive the `Model` it was made for."""

    move: type[Move]
    sites: tuple[str, ...]
    reason: str
    options: Any = None
    """Hashable settings that the move understands."""
    period: int = 1
    """After warm-up the move runs in one sweep out of this many."""
    waits: bool = False
    """Whether the move sits out the first sweeps of warm-up."""


class Chain(NamedTuple):
    values: Values
    tuning: tuple[Any, ...]
    statistics: tuple[Statistics, ...]


class Sweep:
    """The moves of a plan, on one model."""

    def __init__(self, model: Model, plan: Sequence[Task], num_warmup: int) -> None:
        self.model, self.num_warmup = model, num_warmup
        self.moves = [task.move(model, task, num_warmup) for task in plan]
        self._precompute = {move: model.precomputer(move.changes) for move in self.moves}

    def init(self, key: Key, values: Values) -> Chain:
        keys = self.model.be.split(key, len(self.moves))
        return Chain(
            values,
            tuple(move.init(k, values) for move, k in zip(self.moves, keys, strict=True)),
            tuple(dict.fromkeys(move.statistics, self.model.like) for move in self.moves),
        )

    def step(self, key: Key, chain: Chain, step: Array) -> Chain:
        be, clock = self.model.be, Clock(step, self.num_warmup)
        values, results = chain.values, []
        for move, move_key, *rest in zip(
            self.moves, be.split(key, len(self.moves)), chain.tuning, chain.statistics, strict=True
        ):
            run = partial(self._run, move, move_key, values, rest[0], clock)
            first = min(self.num_warmup // 8, _LONGEST_WAIT) if move.task.waits else 0
            if move.task.period == 1 and first == 0:
                values, *result = run()
            else:
                due = (step >= first) & (clock.warming | (step % move.task.period == 0))
                values, *result = be.cond(due, run, partial(tuple, (values, *rest)))
            results.append(result)
        return Chain(values, *(tuple(result[k] for result in results) for k in (0, 1)))

    def _run(
        self, move: Move, key: Key, values: Values, *rest: Any
    ) -> tuple[Values, Any, Statistics]:
        inputs = values | self._precompute[move](values)
        if edged := [name for name in move.changes if name in self.model.edged]:
            key, depth_key = self.model.be.split(key)
            inputs |= self.model.depths(depth_key, edged)
        new, tuning, statistics = move.step(key, inputs, *rest)
        values = values | {name: new[name] for name in move.changes}
        as_float = partial(self.model.be.asarray, like=self.model.like)
        return values, tuning, {name: as_float(x) for name, x in statistics.items()}


def report(plan: Sequence[Task], statistics: Sequence[Statistics]) -> tuple[Any, Statistics]:
    """Whether a move diverged, and the other statistics, each named after its move's first site."""
    diverging, named = False, {}
    for task, found in zip(plan, statistics, strict=True):
        for name, value in found.items():
            if name == "diverging":
                diverging = diverging | (value > 0)
            else:
                named[f"{task.sites[0]}_{name}"] = value
    return diverging, named
