"""Starting values at which the model's density is positive."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.model import refusals, summing
from exactdraw.model.factors import support_ends
from exactdraw.model.host import Host, Run, Simulation, Values
from exactdraw.model.model import Model
from exactdraw.model.projection import project
from exactdraw.model.repair import repair
from exactdraw.model.sites import CONTINUOUS, Kind, innermost
from exactdraw.model.verification import Probe, matches_dependence, matches_real_runs

# Each way of drawing a start is tried this often: from the prior, moderately, and site by site.
_TRIES = 8
_POINTS_CHECKED = 4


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
            raise refusals.no_start([name for name in model.factors if name in faulty], given)
    return sorted(found, key=lambda values: -probe.total(values))


def _repaired(
    probe: Probe, key: Key, rng: np.random.Generator, pool: list[Values], given: Values
) -> tuple[Values, set[str]]:
    """The repair of the least broken moderate draw, and the statements that are still at fault."""
    model = probe.model

    def brokenness(values: Values) -> tuple[bool, int]:
        broken = sum(np.sum(~np.isfinite(vector)) for vector in probe.terms(values))
        return not _is_finite(model, values), broken

    free = [name for name, site in model.sites.items() if name not in given and site.size]
    nearest = project(probe, rng, min(pool[:_TRIES], key=brokenness), free)
    values = repair(probe, rng, [nearest, *pool], free)
    run = model.host.simulate(key, values, ())
    faulty = {name for name, total in run.log_densities.items() if not math.isfinite(float(total))}
    terms = zip(model.terms, probe.terms(values), strict=True)
    return values, faulty | {term.site for term, vector in terms if not np.isfinite(vector).all()}


def search_traced(model: Model, key: Key, given: Values) -> Values:
    """`search` for data that Python cannot read: the first sound one of some moderate draws."""
    be = model.be

    def attempt(state: tuple[Array, Key, Values]) -> tuple[Array, Key, Values]:
        tries, key, _ = state
        key, draw_key = be.split(key)
        return (
            tries + 1,
            key,
            _settled(model, model.host.simulate(draw_key, given, model.sites).values),
        )

    def unfinished(state: tuple[Array, Key, Values]) -> Array:
        return (state[0] == 0) | ((state[0] < _TRIES**2) & ~is_sound(model, state[2]))

    blank = {n: be.xp.astype(model.zeros(*s.shape), s.dtype) for n, s in model.sites.items()}
    return be.while_loop(unfinished, attempt, (model.index(0), key, blank))[2]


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
