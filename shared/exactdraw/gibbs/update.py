"""What every update of a Gibbs sweep has in common."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key, State
from exactdraw.model.host import Function, Values
from exactdraw.model.model import Model

Statistics = dict[str, Array]


class Clock(NamedTuple):
    """Where the chain stands. An update may learn only in the first `num_warmup` sweeps."""

    sweep: Array
    num_warmup: int
    is_pilot: bool = False
    """Whether updates should also report their `discrepancy`, for the pilot run to check."""

    def learn(self, model: Model, learned: Callable[[], State], old: State) -> State:
        """`learned()` during warm-up, and `old` after it."""
        if self.num_warmup == 0:
            return old
        return model.be.cond(self.sweep < self.num_warmup, learned, lambda: old)


class Step(NamedTuple):
    values: Values
    tuning: Any
    statistics: Statistics


class Assignment(NamedTuple):
    """One line of `explain` for each of the sites."""

    sampler: str
    sites: Sequence[str]
    reason: str


class Update:
    """A Markov step that leaves the joint posterior of all sites unchanged.

    Whatever it learns lives in its tuning, a tree of arrays, so the update itself has no state.

    Args:
        model: the model.
        sites: the sites that it moves.
        reason: why the plan chose it, in plain words.
    """

    label: str
    """The name that `explain` prints."""
    statistics: tuple[str, ...] = ()
    """The scalars that `step` reports. A "diverging" is merged into that of the sweep."""
    integrated: tuple[str, ...] = ()
    """The sites that it integrates out. It must redraw them before it returns."""
    needs_pilot = False
    """Whether it must be tuned or checked by a pilot run before it can be trusted."""

    def __init__(self, model: Model, sites: Sequence[str], reason: str) -> None:
        self.model = model
        self.be = model.be
        self.xp = model.be.xp
        self.sites = tuple(sites)
        self.reason = reason

    @property
    def writes(self) -> tuple[str, ...]:
        return (*self.sites, *self.integrated)

    @property
    def takes(self) -> tuple[str, ...]:
        """The sites for which it suffices, so that later rules need not see to them."""
        return self.writes

    @property
    def reads(self) -> set[str]:
        """The Markov blanket of the sites that it writes."""
        terms = self.model.terms_on(self.writes)
        return {name for term in terms for name in term.node.inputs} - set(self.writes)

    def init(self, key: Key, values: Values, num_warmup: int) -> Any:
        """The tuning to start from."""
        return ()

    def step(self, key: Key, values: Values, tuning: Any, clock: Clock) -> Step:
        """New values for the sites that it `writes`, the next tuning, and its `statistics`."""
        raise NotImplementedError

    def compile(self, fn: Function) -> Function:
        """Speed up a function that calls `init` or `step`."""
        return self.model.compile(fn)

    def assignments(self) -> list[Assignment]:
        return [Assignment(self.label, self.sites, self.reason)]
