"""Adaptive rejection sampling of one concave target (Gilks and Wild 1992).

A point is drawn evenly under the hull of the tangents. If it lies under their chords, the squeeze,
it is kept at once. If not, the target is evaluated there, which decides it and adds a tangent.

Proposals are made a window at a time. They are used up to the point where a few evaluations have
been needed, and the rest are dropped unseen. That point is a stopping time, so the draws are
independent and exact, as if the proposals had been made one by one.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from exactdraw.arrays import arange
from exactdraw.backend import Array, Backend, Key
from exactdraw.envelope import boxes as boxing
from exactdraw.envelope import hull as hulls
from exactdraw.envelope import inspection, search, tangent_set
from exactdraw.envelope.faults import Fault, flag, or_nan
from exactdraw.envelope.lanes import keep_inside
from exactdraw.envelope.search import Survey
from exactdraw.envelope.tangent import Tangent, tangent_at
from exactdraw.envelope.tangent_set import TangentSet
from exactdraw.envelope.target import Target, column, epsilon, evaluate, flatten, interior
from exactdraw.loops import iterate

BULK = 30_000
"""From this many draws on, boxes repay the cost of building them."""
_FEW = 100
"""Below this many draws, the three tangents of the search are enough to start from."""
_MAX_WINDOWS = 4000
_MAX_TANGENTS = 512
_MAX_PLACEMENTS = 3


class Run(NamedTuple):
    """The draws from one target, with the counts that `results.Draws` describes."""

    samples: Array
    num_evals: Array
    num_proposals: Array
    num_probes: Array
    tangents: TangentSet
    """With the fault of the run."""


class _Window(NamedTuple):
    """Points that lie evenly under an envelope. Heights are logs, relative to the centre's."""

    x: Array
    height: Array
    squeeze: Array
    upper: Array | float
    """A bound on the target, where one is known below the envelope."""
    skipped: Array | int
    """How many slots before each point keep the draws that they already hold."""


class _Progress(NamedTuple):
    key: Key
    filled: Array
    run: Run


def capacity(count: int, held: int = 0) -> int:
    """Room for `held` tangents and for those that `count` draws add, as a power of two."""
    return min(2 ** math.ceil(math.log2(held + 8 + 4 * count ** (1 / 3))), _MAX_TANGENTS)


def draw(be: Backend, target: Target, key: Key, earlier: TangentSet | None, *, count: int) -> Run:
    """`count` independent draws from a target whose arrays are scalars.

    Args:
        be: The backend.
        target: The target.
        key: A random key.
        earlier: The tangents of an earlier run to go on from, or None.
        count: The number of draws.
    """
    xp = be.xp
    if earlier is None:
        tangents, num_evals, num_probes = _start(be, target, count)
    else:
        tangents, num_evals, num_probes = _resume(be, target, earlier)
    zero = xp.zeros_like(tangents.size)
    no_samples = xp.zeros(0, dtype=target.low.dtype)
    run = Run(no_samples, zero + num_evals, zero + count, zero + num_probes, tangents)
    if count == 0:
        return run
    run = (_from_boxes if count >= BULK else _from_hull)(be, target, key, run, count)
    fault = run.tangents.fault
    samples = be.cond(fault == 0, lambda: run.samples, lambda: or_nan(be, run.samples, fault))
    return run._replace(samples=samples)


def _start(be: Backend, target: Target, count: int) -> tuple[TangentSet, Array | int, Array | int]:
    """The first tangents, the evaluations that found them, and the probes of the inspection."""
    lane = flatten(be, target)
    survey, num_evals = search.explore(be, lane)
    report = inspection.inspect(be, lane, survey)
    survey = survey._replace(fault=report.fault)

    # Evenly placed tangents serve better than those that rejections add. Boxes place their own.
    number = round(1.3 * count ** (1 / 3)) if _FEW <= count < BULK else 0
    points = survey.tangents(be)
    if number:
        x = _normal_design(be, lane, survey, number)
        placed = tangent_at(be, lane, x, survey.centre.x)
        points = Tangent(be.xp.concat([points.parts, placed.parts], axis=1))
    tangents = tangent_set.start(be, survey, points, capacity(count))
    return tangents, num_evals + number, report.num_probes


def _normal_design(be: Backend, lane: Target, survey: Survey, number: int) -> Array:
    """The points that would be best if the target were the normal with the flanks' slopes.

    They are spread like the cube root of the density, which leaves the least gap.
    """
    xp = be.xp
    left, right = survey.flanks.rows(0), survey.flanks.rows(1)
    variance = survey.span / xp.maximum(left.slope - right.slope, 1 / survey.span)
    mean = xp.clip(left.x + left.slope * variance, left.x, right.x)
    design = NormalDist(sigma=math.sqrt(3))
    z = column(be, [design.inv_cdf((i + 0.5) / number) for i in range(number)], mean)
    return keep_inside(be, mean + z * xp.sqrt(variance), *interior(be, lane))


def _resume(be: Backend, target: Target, earlier: TangentSet) -> tuple[TangentSet, int, int]:
    """Check that the tangents still touch the target: squeezed draws are never compared with it."""
    xp = be.xp
    index = xp.stack([earlier.size * 0, earlier.size // 2, earlier.size - 1])
    x, value, _ = be.take(earlier.points.parts, index)
    rounding = 64 * epsilon(be, x) * (1 + xp.abs(value)) + earlier.slack / 16
    touches = xp.all(xp.abs(evaluate(be, target, x) - value) <= rounding)
    fault = flag(be, earlier.fault, ~touches, Fault.OTHER_ENVELOPE)
    return earlier._replace(fault=fault), len(index), 0


def _from_hull(be: Backend, target: Target, key: Key, run: Run, count: int) -> Run:
    """`run` with `count` draws by plain adaptive rejection."""
    # The evaluations grow as the cube root of the draws, so this takes about ten windows.
    evals_per_window = math.ceil(count ** (1 / 3) / 6)
    run = run._replace(samples=be.xp.zeros(count, dtype=target.low.dtype))

    def propose(key: Key, tangents: TangentSet) -> _Window:
        u = be.uniform(key, (3, count // 3 + 1), target.low)
        x, hull_height, piece = hulls.propose_many(be, tangent_set.hull(be, tangents), u[0], u[1])
        x = be.xp.clip(x, *interior(be, target))
        squeeze = tangent_set.squeeze_on_piece(be, tangents, x, piece) - tangents.centre.value
        return _Window(x, hull_height + be.xp.log(u[2]), squeeze, upper=math.inf, skipped=0)

    return _fill(be, target, key, run, propose, evals_per_window)


def _from_boxes(be: Backend, target: Target, key: Key, run: Run, count: int) -> Run:
    """`run` with `count` draws from boxes under the squeeze, but for a few from the remainder."""
    num_placed = min(round(count ** (1 / 3)), _MAX_TANGENTS // 4)
    run = _place_tangents(be, target, run, num_placed)
    boxes = boxing.build(be, run.tangents)
    box_key, remainder_key = be.split(key)
    run = run._replace(samples=boxing.draw(be, boxes, box_key, count))

    def propose(key: Key, tangents: TangentSet) -> _Window:
        x, height, skipped = boxing.propose(be, boxes, key, count // 64)
        x = be.xp.clip(x, *interior(be, target))
        squeeze, upper = tangent_set.sandwich(be, tangents, x)
        top = tangents.centre.value
        return _Window(x, height, squeeze - top, upper - top, skipped)

    # About 5 / num_placed^2 of all proposals fall between the squeeze and the hull.
    evals_per_window = 8 * count // num_placed**2
    return _fill(be, target, remainder_key, run, propose, evals_per_window)


def _fill(
    be: Backend,
    target: Target,
    key: Key,
    run: Run,
    propose: Callable[[Key, TangentSet], _Window],
    evals_per_window: int,
) -> Run:
    """Write accepted proposals into the samples of `run`, in order, until they are full."""
    xp = be.xp
    count = run.samples.shape[0]
    integer = run.num_evals.dtype

    def step(state: _Progress) -> _Progress:
        key, window_key = be.split(state.key)
        tangents = state.run.tangents
        window = propose(window_key, tangents)
        size = window.x.shape[0]
        position = arange(be, size, window.x)

        accepted = window.height < window.squeeze
        undecided = ~accepted & (window.height < window.upper)
        # With the last point that may be needed among them, the points used end at an evaluation.
        last = xp.clip(count - state.filled + evals_per_window, max=size - 1)
        wanted = (undecided & (position < last)) | (position == last)
        evaluated = be.positions(wanted, evals_per_window)
        used = position <= xp.minimum(evaluated[-1], last)
        new = tangent_at(be, target, be.take(window.x, evaluated), tangents.centre.x)
        under_target = be.take(window.height, evaluated) <= new.value - tangents.centre.value
        accepted = be.scatter(accepted, evaluated, under_target) & used

        slots_taken = xp.where(used, window.skipped + xp.astype(accepted, integer), 0)
        filled = state.filled + xp.cumulative_sum(slots_taken, dtype=integer)
        rejections = xp.sum(used & ~accepted & (filled < count), dtype=integer)
        run = state.run._replace(
            samples=be.scatter(state.run.samples, xp.where(accepted, filled - 1, count), window.x),
            num_evals=state.run.num_evals + evaluated.shape[0],
            num_proposals=state.run.num_proposals + rejections,
            tangents=tangent_set.add(be, tangents, new, wanted=evaluated < size),
        )
        return _Progress(key, filled[-1], run)

    def unfinished(state: _Progress) -> Array:
        return (state.filled < count) & (state.run.tangents.fault == 0)

    state = _Progress(key, xp.zeros_like(run.num_evals), run)
    _, filled, run = iterate(be, unfinished, step, state, _MAX_WINDOWS)
    fault = flag(be, run.tangents.fault, filled < count, Fault.UNSETTLED)
    return run._replace(tangents=run.tangents._replace(fault=fault))


class _Placement(NamedTuple):
    rounds: Array | int
    tangents: TangentSet


def _place_tangents(be: Backend, target: Target, run: Run, number: int) -> Run:
    """`run` with more tangents, placed by design, `number` at a time.

    One round is enough unless it leaves a far wider gap between squeeze and hull than a normal's.
    """
    xp = be.xp
    grid = np.arange(1, number + 1) / (number + 1)
    # Where the density is high at a bound, the gap is all that lies beyond the outer point.
    grid[[0, -1]] = 1e-4, 1 - 1e-4
    fractions = be.asarray(grid, target.low)

    def step(state: _Placement) -> _Placement:
        tangents = state.tangents
        shift = (state.rounds * search.GOLDEN_SHIFT % 1) * fractions * (1 - fractions) * 4 / number
        # Points that are spread like this power of the density leave about the least gap.
        x, _ = hulls.quantiles(be, tangent_set.hull(be, tangents, power=0.4), fractions + shift)
        new = tangent_at(be, target, xp.clip(x, *interior(be, target)), tangents.centre.x)
        return _Placement(state.rounds + 1, tangent_set.add(be, tangents, new))

    def gap_is_wide(state: _Placement) -> Array:
        x, value, _ = state.tangents.points.parts
        squeeze = hulls.of_chords(be, x, value - state.tangents.centre.value)
        hull = tangent_set.hull(be, state.tangents)
        gap = 1 - xp.sum(xp.exp(squeeze.log_mass)) / xp.sum(xp.exp(hull.log_mass))
        return (gap > 12 / number**2) & (state.tangents.fault == 0)

    state = iterate(be, gap_is_wide, step, _Placement(0, run.tangents), _MAX_PLACEMENTS)
    return run._replace(tangents=state.tangents, num_evals=run.num_evals + state.rounds * number)
