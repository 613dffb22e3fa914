"""The pilot run: a warm-up that Python drives before the host's loop is compiled.

It finds the bulk of the posterior, tunes every update, and watches them. What it cannot tune away
it reports, and the sampler then tries a safer plan. The sampling loop holds none of its code.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import sweep as sweeps
from exactdraw.gibbs.sweep import Chain, Sweep
from exactdraw.gibbs.tuning.evaluator import Evaluator
from exactdraw.gibbs.tuning.pace import Pace
from exactdraw.gibbs.tuning.roughness import Roughness
from exactdraw.gibbs.tuning.tuner import Tuner, rivals_among
from exactdraw.gibbs.update import Clock, Update
from exactdraw.gibbs.updates.block import Block
from exactdraw.model.host import Values
from exactdraw.model.sites import CONTINUOUS
from exactdraw.model.verification import Probe

# The sweeps between two fits. Surrogates are fitted after every other one of the early windows.
_WINDOWS = (10, 10, 10, 10, 15, 15, 20, 20, 30, 30, 40, 50)
_LAST_SURROGATE_FIT = 8
# If the last window lies this many standard deviations above a middle one, the bulk came too late
# to learn from, and the run starts again from there.
_MIDDLE = 7
_CLEAR_RISE = 3.0
_MOST_LAPS = 5
# Windows of this length then measure the mixing, until it is good or they run out.
_CHECK = 100
_MOST_CHECKS = 8
LENGTH = sum(_WINDOWS) + _CHECK
# Chains with latent labels stick in minor modes, so several starts compete for this many sweeps.
_RIVAL_SWEEPS = 40
# Beyond these, the integrals are inaccurate, and trajectories are stopped by walls too often.
_MOST_DISCREPANCY = 0.1
_MOST_WALLS = 0.25


class Findings(NamedTuple):
    is_inaccurate: bool
    """Whether an integral disagreed with the joint density."""
    is_rough: bool
    """Whether a block met walls, or conditionals with several modes."""
    is_walled_in: bool
    """Whether most of a block's trajectories ended at a wall."""
    correlation: float
    """Between successive sweeps, for the slowest coordinate of any block."""
    frozen: list[str]
    """The continuous sites of which some element never moved."""


class Pilot:
    """The compiled pieces of one plan, which all its chains share."""

    def __init__(self, sweep: Sweep, probe: Probe, shared: dict[Any, Any]) -> None:
        self.sweep = sweep
        self.probe = probe
        self.blocks = [update for update in sweep.updates if isinstance(update, Block)]
        for block in self.blocks:
            if block.target not in shared:
                shared[block.target] = Evaluator(block, LENGTH)
        self.evaluators = {block: shared[block.target] for block in self.blocks}
        self.components: dict[Block, int] = {}
        """Of each block's proposal. The first chain decides, so that all have one structure."""
        self.paces: dict[Block, Pace] = {}
        """Those that the last chain settled on."""
        others = [update for update in sweep.updates if update not in self.blocks]
        self.inits = {u: u.compile(partial(u.init, num_warmup=LENGTH)) for u in others}
        self.steps = {update: update.compile(partial(_step, update)) for update in others}

    def run(
        self, key: Key, starts: Sequence[Values], progress: Callable[[], Any]
    ) -> tuple[Chain, Findings]:
        """A tuned chain in the bulk of the posterior, and what was seen on the way."""
        with np.errstate(all="ignore"):
            return _Run(self, key, progress).complete(starts)

    @cached_property
    def roughness(self) -> dict[Block, Roughness]:
        """For each block that is too large to be searched for modes as a whole."""
        return {
            block: Roughness(block.target.collapse, block.sites)
            for block in self.blocks
            if not block.is_searched and not block.model.opaque
        }


def _step(update: Update, key: Key, values: Values, tuning: Any, sweep: Array) -> tuple[Any, ...]:
    key, here = update.be.split(key)
    step = sweeps.apply(update, here, values, tuning, Clock(sweep, LENGTH, is_pilot=True))
    return key, step.values, step.tuning, step.statistics.get("discrepancy", update.model.like)


class _Run:
    def __init__(self, pilot: Pilot, key: Key, progress: Callable[[], Any]) -> None:
        self._pilot = pilot
        self._updates = pilot.sweep.updates
        self._model = model = pilot.sweep.model
        self._key = key
        self._progress = progress
        rng = np.random.default_rng(model.host.seed(key))
        self._tuners = {
            block: Tuner(block, pilot.evaluators[block], rng, pilot.paces.get(block))
            for block in pilot.blocks
        }
        self._values: Values = {}
        self._sweeps = 0
        self._draws: list[Values] = []
        self._discrepancies: list[Array] = []

    def complete(self, starts: Sequence[Values]) -> tuple[Chain, Findings]:
        tuners = self._tuners.values()
        for _ in range(_MOST_LAPS):
            self._begin(starts)
            if self._learn_until_level():
                break
            starts = [self._values]
        for checks in range(1, _MOST_CHECKS + 1):
            self._advance(_CHECK)
            if all([tuner.settle() for tuner in tuners]) or checks == _MOST_CHECKS:  # noqa: C419
                break
            for tuner in tuners:
                tuner.refit(with_surrogates=False)
        for block, tuner in self._tuners.items():
            tuning = self._tuning[block] = tuner.finish(self._pilot.components.get(block))
            self._pilot.components[block] = len(tuning.proposal.centres) if tuning.proposal else 0
            self._pilot.paces[block] = tuner.pace
        chain = self._pilot.sweep.resting(self._values, [self._tuning[u] for u in self._updates])
        return chain, self._findings()

    def _learn_until_level(self) -> bool:
        """Go through the windows, and say whether the log density had stopped rising by then."""
        heights = []
        for number, length in enumerate(_WINDOWS):
            self._advance(length)
            if number in (_MIDDLE, len(_WINDOWS) - 1):
                heights.append([self._pilot.probe.total(draw) for draw in self._draws[::2]])
            for tuner in self._tuners.values():
                tuner.refit(with_surrogates=number % 2 == 0 and number <= _LAST_SURROGATE_FIT)
        middle, last = heights
        return not np.mean(last) - np.mean(middle) > _CLEAR_RISE * (1 + np.std(last))

    def _begin(self, starts: Sequence[Values]) -> None:
        self._restart(starts[0])
        has_labels = any(site.kind not in CONTINUOUS for site in self._model.sites.values())
        if has_labels and not self._tuners and len(starts) > 1:
            rivals = [self._try_out(values) for values in rivals_among(starts)]
            self._restart(max(rivals, key=lambda rival: rival[0])[1])
        # Where other updates can move a block's sites, they find its bulk more safely than a climb.
        moved = {name for update in self._pilot.steps for name in update.writes}
        climbs = not moved.issuperset(name for block in self._tuners for name in block.sites)
        if self._tuners and not climbs:
            self._advance(_RIVAL_SWEEPS, self._pilot.steps)
        for tuner in self._tuners.values():
            self._key, self._values = tuner.begin(self._key, [self._values, *starts[1:]], climbs)

    def _try_out(self, values: Values) -> tuple[float, Values]:
        self._restart(values)
        self._advance(_RIVAL_SWEEPS)
        late = self._draws[_RIVAL_SWEEPS // 2 :]
        return float(np.mean([self._pilot.probe.total(draw) for draw in late])), self._values

    def _restart(self, values: Values) -> None:
        self._values = values
        self._sweeps = 0
        self._tuning = {
            update: init(self._key, values) for update, init in self._pilot.inits.items()
        }

    def _advance(self, length: int, only: Iterable[Update] = ()) -> None:
        model = self._model
        self._draws = []
        self._discrepancies = []
        for _ in range(length):
            sweep = model.host.argument(np.array(self._sweeps, float), model.like)
            for update in only or self._updates:
                if update in self._tuners:
                    self._key, self._values = self._tuners[update].step(
                        self._key, self._values, self._sweeps
                    )
                    continue
                step = self._pilot.steps[update](
                    self._key, self._values, self._tuning[update], sweep
                )
                self._key, self._values, self._tuning[update], discrepancy = step
                self._discrepancies.append(discrepancy)
            self._draws.append(self._values)
            self._sweeps += 1
            self._progress()
            if not only and any(tuner.has_seen_enough for tuner in self._tuners.values()):
                break

    def _findings(self) -> Findings:
        tuners = self._tuners
        errors = [
            [float(x) for x in self._discrepancies],
            *(t.discrepancies for t in tuners.values()),
        ]
        is_inaccurate = any(np.mean(~(np.array(x) < _MOST_DISCREPANCY)) > 0.05 for x in errors if x)
        is_rough = any(t.wall_share > _MOST_WALLS or t.may_miss_modes for t in tuners.values())
        is_rough = is_rough or any(
            roughness.finds_other_modes(self._key, self._draws[::4], self._tuning[block].integrals)
            for block, roughness in self._pilot.roughness.items()
        )
        return Findings(
            is_inaccurate,
            is_rough,
            any(tuner.is_walled_in for tuner in tuners.values()),
            max((tuner.correlation for tuner in tuners.values()), default=0.0),
            [name for update in self._updates for name in update.writes if self._is_frozen(name)],
        )

    def _is_frozen(self, name: str) -> bool:
        model = self._model
        site = model.sites[name]
        if site.kind not in CONTINUOUS:
            return False
        history: Any = np.array([model.be.to_numpy(draw[name]).reshape(-1) for draw in self._draws])
        moved = np.any(history != history[0], axis=0)
        for edge in model.edges[name]:  # All the mass beyond an edge is one value.
            moved |= np.asarray(edge.holds(history)).any(axis=0)
        return not (model.seed_incidence(name).T @ moved)[model.active(name)].all()
