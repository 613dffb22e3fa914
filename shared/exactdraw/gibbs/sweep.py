"""A plan of updates, and one pass through it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.update import Clock, Statistics, Step, Update
from exactdraw.model.host import Values
from exactdraw.model.model import Model


class Chain(NamedTuple):
    values: Values
    tuning: tuple[Any, ...]
    diverging: Array
    statistics: Statistics
    """Those of the last sweep, each named after the first site of its update."""


class Sweep:
    """The `updates` of a plan, in turn."""

    def __init__(self, model: Model, updates: Sequence[Update]) -> None:
        self.model = model
        self.updates = tuple(updates)
        self.needs_pilot = any(update.needs_pilot for update in updates)
        self._compiled = cache(self._compile)

    def init(self, key: Key, values: Values, num_warmup: int) -> Chain:
        """A chain at `values` that has learned nothing."""
        keys = self.model.be.split(key, len(self.updates) + 1)
        inits = (
            update.compile(partial(update.init, num_warmup=num_warmup)) for update in self.updates
        )
        return self.resting(values, [init(keys[k], values) for k, init in enumerate(inits)])

    def resting(self, values: Values, tuning: Sequence[Any]) -> Chain:
        """A chain that has made no sweep yet."""
        zeros = [dict.fromkeys(update.statistics, self.model.like) for update in self.updates]
        return Chain(values, tuple(tuning), *self._report(zeros))

    def step(self, key: Key, chain: Chain, clock: Clock) -> Chain:
        keys = self.model.be.split(key, len(self.updates) + 1)
        values = chain.values
        steps = []
        for k, (update, tuning) in enumerate(zip(self.updates, chain.tuning, strict=True)):
            step = self._compiled(update, clock.num_warmup)
            steps.append(step(keys[k], values, tuning, clock.sweep))
            values = steps[-1].values
        report = self._report([step.statistics for step in steps])
        return Chain(values, tuple(step.tuning for step in steps), *report)

    def _compile(self, update: Update, num_warmup: int) -> Callable[..., Step]:
        def step(key: Key, values: Values, tuning: Any, sweep: Array) -> Step:
            return apply(update, key, values, tuning, Clock(sweep, num_warmup))

        return update.compile(step)

    def _report(self, statistics: Sequence[Statistics]) -> tuple[Array, Statistics]:
        diverging = self.model.like > 0
        named: Statistics = {}
        for update, found in zip(self.updates, statistics, strict=True):
            for name in update.statistics:
                if name == "diverging":
                    diverging = diverging | (found[name] > 0)
                else:
                    named.setdefault(f"{update.writes[0]}_{name}", self.model.array(found[name]))
        return diverging, named


def apply(update: Update, key: Key, values: Values, tuning: Any, clock: Clock) -> Step:
    """One step of `update`, which can change no site but those that it says it writes."""
    step = update.step(key, values, tuning, clock)
    return step._replace(values=values | {name: step.values[name] for name in update.writes})
