"""The `Rejection` kernel's move and plan, for either host."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves.coordinates import Coordinates
from exactdraw.gibbs.planner import Plan, require_kind
from exactdraw.gibbs.sites import CONTINUOUS
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task
from exactdraw.rejection import chain, checks
from exactdraw.rejection.backend import RejectionBackend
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
    backend: ClassVar[RejectionBackend]

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self._slicer = Coordinates(model, task, num_warmup)
        self._block = self._slicer.block
        parents = {key for term in self._block.terms for key in model.nodes[term].inputs}
        self._has_siblings = bool(parents & model.sites.keys() - set(task.sites))

    def init(self, key: Key, values: Values) -> _Tuning:
        frozen = chain.untrained(self.backend, self._point(values))
        return _Tuning(frozen.tight, frozen, self._slicer.init(key, values))

    def step(
        self, key: Key, values: Values, tuning: _Tuning, clock: Clock
    ) -> tuple[Values, _Tuning, Statistics]:
        be, (train_key, step_key, slice_key) = self.be, self.be.split(key, 3)
        point, target = self._point(values), self._target(values)

        def train(tuning: _Tuning) -> _Tuning:
            frozen = chain.learn(self.backend, train_key, target, point)
            return tuning._replace(trained=~tuning.trained, frozen=frozen)

        def reject() -> tuple[Values, Array, Array]:
            frozen = tuning.frozen
            placing = frozen.frame, frozen.log_bound
            if self._has_siblings:
                placing = chain.follow(self.backend, target, frozen)
            new, *counts = chain.step(self.backend, step_key, target, frozen, *placing, point)
            tries, moved = (be.asarray(count, point) for count in counts)
            return self._block.unflatten(values, new)[0], tries, moved

        # A loop and not `cond`, whose branches both run in every step under `vmap`.
        due = clock.step >= self.num_warmup // 2
        tuning = be.while_loop(lambda tuning: due & ~tuning.trained, train, tuning)
        none = self.xp.zeros_like(point[0])
        moved_to, *counts = be.cond(tuning.trained, reject, lambda: (values, none, none))
        moved_to, slicing = be.cond(
            tuning.frozen.tight & (not self._has_siblings),
            lambda: (moved_to, tuning.slicing),
            lambda: self._slicer.step(slice_key, moved_to, tuning.slicing, clock)[:2],
        )
        statistics = dict(zip(self.statistics, counts, strict=True))
        return moved_to, tuning._replace(slicing=slicing), statistics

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
