"""The joint update of the continuous sites that are left once others are integrated out.

It makes independent proposals where the pilot run found that they are accepted, and short
trajectories where they are not. Then it redraws what was integrated out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key, State
from exactdraw.gibbs.standardisation import Surrogate
from exactdraw.gibbs.target import Target
from exactdraw.gibbs.update import Assignment, Clock, Step, Update
from exactdraw.gibbs.updates import independent, trajectory
from exactdraw.model.host import Values

MOST_PROPOSED = 24
"""The most dimensions in which independent proposals are tried."""
_MOST_STEPS = 256
_FEWEST_TRIES = 3
_MOST_TRIES = 63
_TRIES_PER_DIMENSION = 4


class Tuning(NamedTuple):
    integrals: tuple[Any, ...]
    surrogates: tuple[Surrogate, ...]
    proposal: independent.Mixture | None
    batches: Array
    """How many batches of independent proposals a sweep makes."""
    trajectory: trajectory.Settings
    trajectories: Array
    period: Array
    """Trajectories are made in one sweep out of this many."""
    reports_divergences: Array
    """0 where independent proposals reach all that a trajectory cannot, and otherwise 1."""


class Block(Update):
    """The update of the sites of `target`, which `has_help` if other updates move them too."""

    statistics = ("diverging", "accept_rate", "num_steps")
    needs_pilot = True

    def __init__(self, target: Target, has_help: bool = False) -> None:
        self.target = target
        self.most_steps = _MOST_STEPS // 4 if has_help else _MOST_STEPS
        self.integrated = target.collapse.names
        self.proposes = target.size <= MOST_PROPOSED and not target.model.opaque
        self.tries = _number_of_tries(target)
        self.label = "block"
        how = (
            "independent proposals or short trajectories" if self.proposes else "short trajectories"
        )
        reason = f"{target.size:,} values moved together by {how}, fitted in warm-up"
        super().__init__(target.collapse.model, target.names, reason)

    @property
    def is_searched(self) -> bool:
        """Whether the pilot run searches the whole density for modes, as it is small and fixed."""
        is_fixed = self.target.collapse.is_whole and not self.reads
        return self.proposes and self.target.has_mode and is_fixed

    def step(self, key: Key, values: Values, tuning: Tuning, clock: Clock) -> Step:
        be, xp = self.be, self.xp
        target = self.target
        enter_key, proposal_key, trajectory_key, redraw_key = be.split(key, 4)
        context, start = target.enter(enter_key, values, tuning.integrals, tuning.surrogates)
        log_density = partial(target.log_density, context, tuning.surrogates)
        zero = self.model.like
        position, accepted = start, zero

        if (proposal := tuning.proposal) is not None:
            log_densities = partial(self.model.map, log_density, work=target.work)

            def propose(key: Key, state: tuple[Array, Array]) -> tuple[Array, Array]:
                return independent.step(be, key, log_densities, proposal, self.tries, state[0])

            position, accepted = self._repeat(proposal_key, tuning.batches, propose, (start, zero))

        def travel(key: Key, state: tuple[Any, ...]) -> tuple[Any, ...]:
            point, _, diverging, steps = state
            gradient = partial(be.value_and_grad, log_density)
            end = trajectory.step(be, key, gradient, tuning.trajectory, point)
            return end.point, end.acceptance, diverging | end.diverging, steps + end.steps

        count = xp.where(
            self.model.array(clock.sweep) % tuning.period == 0, tuning.trajectories, 0.0
        )
        state: tuple[Any, ...] = (trajectory.unevaluated(be, position), zero, zero > 0, zero)
        point, acceptance, diverging, steps = self._repeat(trajectory_key, count, travel, state)

        values = self.leave(redraw_key, context, tuning.surrogates, point.position)[0]
        statistics = {
            "diverging": diverging & (tuning.reports_divergences > 0),
            "accept_rate": xp.where(tuning.batches == 0, acceptance, accepted),
            "num_steps": steps,
        }
        return Step(values, tuning, statistics)

    def leave(
        self, key: Key, context: Values, surrogates: tuple[Surrogate, ...], position: Array
    ) -> tuple[Values, Array]:
        """All sites, with the block at `position`, and the discrepancy of the integrals."""
        xp = self.xp
        point = self.target.locate(context, surrogates, position)
        is_sound = xp.isfinite(point.log_jacobian)
        kept = {name: xp.where(is_sound, point.values[name], context[name]) for name in self.sites}
        return self.target.collapse.redraw(key, context | kept)

    def assignments(self) -> list[Assignment]:
        standardised = [name for group in self.target.effects for name in group.names]
        plain = [name for name in self.sites if name not in standardised]
        how = (
            "; standardised by their approximate conditional, so that they follow their parameters"
        )
        return [
            *self.target.collapse.assignments(),
            Assignment(self.label, plain, self.reason),
            Assignment("interweaving", standardised, self.reason + how),
        ]

    def _repeat(
        self, key: Key, count: Array, move: Callable[[Key, State], State], state: State
    ) -> State:
        def again(loop: tuple[Array, Key, State]) -> tuple[Array, Key, State]:
            key, move_key = self.be.split(loop[1])
            return loop[0] + 1, key, move(move_key, loop[2])

        return self.be.while_loop(
            lambda loop: loop[0] < count, again, (self.model.like, key, state)
        )[2]


def _number_of_tries(target: Target) -> int:
    """The size of a batch of proposals. Where the fit is poor, the pilot run adds more batches."""
    # This many cost about what the call itself does, so an eighth of them are nearly free.
    affordable = target.model.host.call_cost // target.work
    enough = _FEWEST_TRIES + _TRIES_PER_DIMENSION * target.size
    tries = max(min(affordable, enough), affordable // 8)
    return min(max(tries, _FEWEST_TRIES), _MOST_TRIES)
