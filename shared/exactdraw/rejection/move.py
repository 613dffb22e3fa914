"""The `Rejection` kernel's move and plan, for either host."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves.coordinates import Coordinates
from exactdraw.gibbs.planner import Plan, require_kind
from exactdraw.gibbs.sites import CONTINUOUS
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task
from exactdraw.rejection import chain, checks
from exactdraw.rejection.frames import Frames
from exactdraw.rejection.trials import Target


class _Tuning(NamedTuple):
    trained: Array
    frozen: chain.Frozen
    slicing: Any


class RejectionMove(Move):
    """Slice steps until halfway through warm-up, then training, then rejection.

    The slice steps go on beside it wherever the proposal may fit badly: if its bound was not
    tight, or if other sites reshape the conditional.
    """

    label = "Rejection"
    statistics = ("num_proposals", "moved")
    backend: ClassVar[Backend]

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self._slicer = Coordinates(model, task, num_warmup)
        self._block = self._slicer.block
        self._compiled_step = model.host.compile(self._step)
        parents = {key for term in self._block.terms for key in model.nodes[term].inputs}
        self._has_siblings = bool(parents & model.sites.keys() - set(task.sites))

    def init(self, key: Key, values: Values) -> _Tuning:
        frozen = chain.untrained(self.backend, self._point(values))
        return _Tuning(frozen.tight, frozen, self._slicer.init(key, values))

    def step(
        self, key: Key, values: Values, tuning: _Tuning, clock: Clock
    ) -> tuple[Values, _Tuning, Statistics]:
        be, none, (train_key, step_key, slice_key) = self.be, self.model.like, self.be.split(key, 3)
        tuning = self._train_if_due(train_key, values, tuning, clock)
        drawn, *counts = be.cond(
            tuning.trained,
            lambda: self._reject(step_key, values, tuning.frozen),
            lambda: (values, none, none),
        )
        final, slicing = be.cond(
            tuning.frozen.tight & (not self._has_siblings),
            lambda: (drawn, tuning.slicing),
            lambda: self._slicer.step(slice_key, drawn, tuning.slicing, clock)[:2],
        )
        statistics = dict(zip(self.statistics, counts, strict=True))
        return final, tuning._replace(slicing=slicing), statistics

    def _train_if_due(self, key: Key, values: Values, tuning: _Tuning, clock: Clock) -> _Tuning:
        # A loop of at most one pass, because under `vmap` a `cond` would train in every step. So
        # would this, if the key were not carried: the compiler hoists what is loop-invariant.
        def train(state: tuple[Key, _Tuning]) -> tuple[Key, _Tuning]:
            (key, train_key), tuning = self.be.split(state[0]), state[1]
            frozen = chain.learn(self.backend, train_key, self._target(values), self._point(values))
            return key, tuning._replace(trained=~tuning.trained, frozen=frozen)

        due = clock.step >= self.num_warmup // 2
        return self.be.while_loop(lambda state: due & ~state[1].trained, train, (key, tuning))[1]

    def _reject(self, key: Key, values: Values, frozen: chain.Frozen) -> tuple[Any, ...]:
        placing = frozen.frame, frozen.log_bound
        if self._has_siblings:
            placing = chain.follow(self.backend, self._target(values), frozen)
        return self._compiled_step(key, values, frozen, *placing)

    def _step(
        self, key: Key, values: Values, frozen: chain.Frozen, frame: Frames, bound: Array
    ) -> tuple[Any, ...]:
        backend, target = self.backend, self._target(values)
        point, *counts = chain.step(backend, key, target, frozen, frame, bound, self._point(values))
        return self._block.unflatten(values, point)[0], *(backend.asarray(n, point) for n in counts)

    def _point(self, values: Values) -> Array:
        return self.be.asarray(self._block.flatten(values), self.model.like)

    def _target(self, values: Values) -> Target:
        return self.backend.stage_rows(
            lambda x: self._block.log_density(values, x), self._point(values), broadcasts=False
        )


def plan(model: Model, names: Sequence[str], move: type[RejectionMove]) -> Plan:
    require_kind(model, names, CONTINUOUS, "Rejection updates continuous sites")
    size = Block(model, names).size
    checks.dimension(f"The block {list(names)}", size)
    if not model.host.traceable:
        raise ValueError(
            f"Rejection evaluates the density of {list(names)} at thousands of points at once, but "
            "the model needs Python to see its values. Replace `if` by `where`, or use NUTS."
        )
    reason = f"one block of {size} values, drawn from a flow that is learned in warm-up"
    return (Task(move, tuple(names), reason),)
