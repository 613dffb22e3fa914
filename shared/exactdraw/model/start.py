"""Starting values at which the model's density is positive."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.model import refusals, summing
from exactdraw.model.factors import support_ends
from exactdraw.model.host import Host, Run, Simulation, Values
from exactdraw.model.model import Model
from exactdraw.model.projection import InNumPy, project
from exactdraw.model.repair import repair
from exactdraw.model.sites import BINARY, CONTINUOUS, Kind, innermost
from exactdraw.model.ties import Relation, Ties
from exactdraw.model.verification import Probe, matches_dependence, matches_real_runs

# Each way of drawing a start is tried this often: from the prior, moderately, and site by site.
_TRIES = 8
_POINTS_CHECKED = 4
# From this many times 1 / eps, the log factorial of a count has rounding errors of about a nat.
_LARGEST_COUNT = 1 / 16
_COUNTS = (Kind.INTEGER, Kind.COUNTS)


def check_given(model: Model, given: Mapping[str, Any]) -> Values:
    """A user's starting values as arrays of the sites' dtypes."""
    values = {}
    for name, value in given.items():
        if name in model.deterministic:
            continue
        if name not in model.sites:
            raise ValueError(
                f"A starting value is given for {name!r}, but the latent sites are "
                f"{list(model.sites)}."
            )
        site = model.sites[name]
        values[name] = model.be.asarray(value, model.like, dtype=site.dtype)
        if tuple(values[name].shape) != site.shape:
            raise ValueError(
                f"The starting value of {name!r} has shape {tuple(values[name].shape)}, but the "
                f"site has shape {site.shape}."
            )
    return values


def summarise(host: Host, run: Run) -> Simulation:
    """What `Host.simulate` returns for a run."""
    xp = host.be.xp
    values = {}
    log_densities = {}
    for name, statement in run.statements.items():
        inside: Array | bool = True
        support = innermost(statement.law.support)
        if support_ends(host, support) and not support.event_dim:
            inside = xp.all(support.check(statement.value) | (statement.weight == 0))
        total = xp.sum(statement.log_prob)
        log_densities[name] = xp.where(host.be.asarray(inside), total, -math.inf)
        if not statement.observed:
            values[name] = statement.value
    return Simulation(values, log_densities)


def verified(model: Model, key: Key) -> Probe:
    """A probe of `model` if its graph agrees with real runs, and else of the model without one."""
    probe = Probe(model)
    if model.opaque:
        return probe
    rng = np.random.default_rng(0)
    runs = _simulate(model, key, rng, {})
    # Moderate values come first, and discrete sites may need several runs to differ.
    runs = sorted(runs, key=lambda run: not math.isfinite(_total(run)))[: 2 * _POINTS_CHECKED]
    points = [run._replace(values=_settled(model, run.values, clip=False)) for run in runs]
    # A graph that cannot even be replayed differs from the model too.
    with suppress(RuntimeError):
        agrees = all(matches_real_runs(probe, *pair) for pair in pairwise(points))
        if agrees and matches_dependence(probe, rng, points[0].values, points[1].values):
            return probe
    return Probe(Model(model.host, opaque=True))


def search(probe: Probe, key: Key, given: Values) -> list[Values]:
    """Dispersed values of positive density that keep the `given` ones, the most probable first."""
    model = probe.model
    if outside := [name for name, value in given.items() if _is_outside(model, name, value)]:
        raise refusals.no_start(outside, given)
    rng = np.random.default_rng(model.host.seed(key))
    runs = _simulate(model, key, rng, given)
    pool = [_settled(model, run.values) for run in runs]
    # The graph has no term for a constant, so only a real run can find fault with the data.
    is_sound = [
        math.isfinite(_total(run) + probe.total(x)) for run, x in zip(runs, pool, strict=True)
    ]
    found = [values for values, flag in zip(pool, is_sound, strict=True) if flag]
    # Where only wild draws meet the constraints, a repaired moderate one is the better start.
    if not any(is_sound[:_TRIES]):
        repaired, faulty = _repaired(probe, key, rng, pool, given)
        if not faulty:
            found.append(repaired)
        elif not found:
            _refuse_large_counts(model, repaired)
            raise refusals.no_start([name for name in model.factors if name in faulty], given)
    found.sort(key=lambda values: -probe.total(values))
    _refuse_large_counts(model, found[0])
    return found


def _refuse_large_counts(model: Model, values: Values) -> None:
    """Raise if a fixed sum makes some counts so large that rounding swamps their density."""
    limit = _LARGEST_COUNT / model.eps
    counts = [name for name, site in model.sites.items() if site.kind in _COUNTS]
    large = [name for name in counts if (np.abs(model.be.to_numpy(values[name])) > limit).any()]
    if not large:
        return
    ties = Ties(model)
    x = model.be.to_numpy(ties.elements.take(values)).astype(float)
    for tie in ties.hard:
        # A latent total, which may have started far too high, cancels out of this sum.
        is_large = np.abs(tie.weights @ x) > limit * abs(tie.weights).max()
        if (
            tie.relation is Relation.ZERO
            and (np.abs(x[tie.weights[is_large].indices]) > limit).any()
        ):
            raise refusals.large_counts(large, limit)


def _repaired(
    probe: Probe, key: Key, rng: np.random.Generator, pool: list[Values], given: Values
) -> tuple[Values, set[str]]:
    """The repair of the least broken moderate draw, and the statements that are still at fault."""
    model = probe.model

    def brokenness(values: Values) -> tuple[bool, int]:
        broken = sum(np.sum(~np.isfinite(vector)) for vector in probe.terms(values))
        return not _is_finite(model, values), broken

    def in_numpy(fn: Callable[..., np.ndarray], *arrays: Array) -> Array:
        return model.array(fn(*map(model.be.to_numpy, arrays)))

    free = [name for name, site in model.sites.items() if name not in given and site.size]
    nearest = min(pool[:_TRIES], key=brokenness)
    ties = Ties(model)
    if any(tie.joins for tie in ties.hard):
        nearest = project(ties, in_numpy, key, nearest, free)
    values = repair(probe, rng, [nearest, *pool], free)
    run = model.host.simulate(key, values, ())
    faulty = {name for name, total in run.log_densities.items() if not math.isfinite(float(total))}
    terms = zip(model.terms, probe.terms(values), strict=True)
    return values, faulty | {term.site for term, vector in terms if not np.isfinite(vector).all()}


def search_traced(model: Model, key: Key, given: Values, in_numpy: InNumPy | None) -> Values:
    """`search` for data that Python cannot read. The result may not be sound.

    It is the least broken of some moderate draws. If the host can call NumPy, the integer sites are
    then moved into their ranges and onto their sums.
    """
    be, xp = model.be, model.be.xp

    def attempt(state: tuple[Array, Key, Values, Array]) -> tuple[Array, Key, Values, Array]:
        tries, key, best, fewest = state
        key, draw_key = be.split(key)
        drawn = _settled(model, model.host.simulate(draw_key, given, model.sites).values)
        vectors = summing.arrays(model, drawn, model.terms)
        broken = sum((xp.sum(model.array(~xp.isfinite(x))) for x in vectors), model.like)
        best = {name: xp.where(broken < fewest, x, best[name]) for name, x in drawn.items()}
        return tries + 1, key, best, xp.minimum(broken, fewest)

    blank = {n: xp.astype(model.zeros(*s.shape), s.dtype) for n, s in model.sites.items()}
    _, key, values, broken = be.while_loop(
        lambda state: (state[0] < _TRIES**2) & (state[3] > 0),
        attempt,
        (model.index(0), key, blank, model.like + math.inf),
    )
    free = [n for n, s in model.sites.items() if n not in given and s.kind in (*_COUNTS, *BINARY)]
    if in_numpy is None or not any(len(model.active(name)) for name in free):
        return values
    ties = Ties(model)
    return be.cond(broken > 0, lambda: project(ties, in_numpy, key, values, free), lambda: values)


def is_sound(model: Model, values: Values) -> Array:
    """Whether the density is positive and finite."""
    return model.be.xp.isfinite(summing.total(model, values, model.terms))


def _simulate(model: Model, key: Key, rng: np.random.Generator, given: Values) -> list[Simulation]:
    continuous = [name for name, site in model.sites.items() if site.kind in CONTINUOUS]
    choices: list[Collection[str]] = [continuous] * _TRIES + [()] * _TRIES
    choices += [[name for name in continuous if rng.random() < 0.5] for _ in range(_TRIES)]
    keys = model.be.split(key, len(choices))
    return [model.host.simulate(keys[k], given, moderate) for k, moderate in enumerate(choices)]


def _settled(model: Model, values: Values, clip: bool = True) -> Values:
    """Drawn values as the updates keep them: in the sites' dtypes, and not beyond an edge."""
    be = model.be
    xp = np if all(map(be.is_concrete, values.values())) else be.xp
    found = {}
    for name, site in model.sites.items():
        value = be.to_numpy(values[name]) if xp is np else values[name]
        for edge in model.edges[name] if clip else ():
            value = xp.where(edge.holds(value), edge.value, value)
        if clip and site.kind is Kind.ANGLE:
            value = xp.where(xp.abs(value) < math.pi, value, (value + math.pi) % math.tau - math.pi)
        found[name] = be.asarray(value, model.like, dtype=site.dtype)
    return found


def _is_outside(model: Model, name: str, value: Array) -> bool:
    """Whether a value is beyond the site's bounds. An angle is wrapped instead."""
    low, high = model.intervals[name]
    array = model.be.to_numpy(value)
    return model.sites[name].kind is not Kind.ANGLE and bool(np.any((array < low) | (array > high)))


def _total(run: Simulation) -> float:
    return sum(float(total) for total in run.log_densities.values())


def _is_finite(model: Model, values: Values) -> bool:
    return all(np.isfinite(model.be.to_numpy(value)).all() for value in values.values())
